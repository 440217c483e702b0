#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <memory>

#include "executor.hpp"
#include "mailbox.hpp"
#include "relay.hpp"
#include "system_calls.hpp"
#include "ticker.hpp"

namespace py = pybind11;
using namespace py::literals;
using namespace rtcore;

namespace {

constexpr double kLargest = 1e6;  // keeps the arithmetic of a tick finite

bool positive(double x) { return x > 0 && std::isfinite(x); }

JointLimits make_limits(double lower, double upper, double velocity, double acceleration,
                        double jerk, double lead, double blocked, int group,
                        const std::array<double, 4>& dynamics) {
  for (const double limit : {upper - lower, velocity, acceleration, jerk, lead}) {
    if (!positive(limit)) throw py::value_error("limits must be positive and finite");
  }
  if (!std::ranges::all_of(dynamics, [](double x) { return x >= 0 && x <= kLargest; })) {
    throw py::value_error("dynamics must be finite and not negative");
  }
  return {lower, upper, velocity, acceleration, jerk, lead, blocked, group, {dynamics[0], dynamics[1], dynamics[2], dynamics[3]}};
}

std::unique_ptr<Executor> make_executor(const py::tuple& capsules, const std::vector<JointLimits>& limits,
                                        double period_s, double feedback_timeout_s, const Workspace& workspace) {
  if (!positive(period_s) || !positive(feedback_timeout_s)) {
    throw py::value_error("period and timeout must be positive and finite");
  }
  std::vector<rt_driver> drivers;
  for (const py::handle capsule : capsules) {
    const void* table = PyCapsule_GetPointer(capsule.ptr(), RT_DRIVER_CAPSULE);
    if (!table) throw py::error_already_set();
    drivers.push_back(*static_cast<const rt_driver*>(table));
  }
  return std::make_unique<Executor>(drivers, limits, period_s, feedback_timeout_s, workspace);
}

Tracker make_tracker(const std::vector<double>& preview, double memory, double feedback) {
  const auto bounded = [](double gain) { return std::abs(gain) <= kLargest; };
  if (preview.empty() || preview.size() > kMaxPreview || !std::ranges::all_of(preview, bounded) ||
      !bounded(feedback) || !(std::abs(memory) < 1)) {
    throw py::value_error("a tracker has 1 to 64 finite gains, and a memory that fades");
  }
  Tracker tracker{{}, static_cast<int>(preview.size()), memory, feedback};
  std::ranges::copy(preview, tracker.preview.begin());
  return tracker;
}

uint32_t commit(Executor& executor, const py::array_t<double>& array, double start_s, double row_period_s,
                const Tracker& tracker) {
  const auto rows = array.unchecked<2>();
  if (rows.shape(0) < 2 || rows.shape(0) > kMaxRows || rows.shape(1) != executor.joints()) {
    throw py::value_error("a plan has 2 to 128 rows, with one column for each joint");
  }
  if (!std::isfinite(start_s) || !positive(row_period_s - 1 / kLargest)) {
    throw py::value_error("a plan needs a finite start and a positive row period");
  }
  Plan plan{0, start_s, row_period_s, static_cast<int>(rows.shape(0)), {}, tracker};
  for (int i = 0; i < plan.length; ++i) {
    for (int j = 0; j < executor.joints(); ++j) {
      if (!std::isfinite(rows(i, j))) throw py::value_error("a plan must be finite");
      plan.rows[i][j] = std::clamp(rows(i, j), -kLargest, kLargest);
    }
  }
  return executor.commit(plan);
}

py::array_t<Tick> drain(Executor& executor) {
  py::array_t<Tick> ticks(static_cast<py::ssize_t>(executor.ticks().size()));
  for (py::ssize_t i = 0; i < ticks.size(); ++i) executor.ticks().pop(ticks.mutable_at(i));
  return ticks;
}

std::vector<std::array<double, 3>> tips(const Executor& executor, const std::vector<double>& pose) {
  if (std::ssize(pose) != executor.joints()) throw py::value_error("a pose has one value for each joint");
  std::vector<std::array<double, 3>> found;
  const double* next = pose.data();
  for (const rt_driver& driver : executor.drivers()) {
    std::array<rt_sphere, RT_MAX_SPHERES> spheres;
    if (driver.cover) {
      const rt_sphere& tip = spheres[driver.cover(driver.context, next, spheres.data()) - 1];
      found.push_back({tip.x, tip.y, tip.z});
    }
    next += driver.joints;
  }
  return found;
}

using Memory = std::map<std::string, std::vector<double>>;

Memory save(Executor& executor) {
  Memory memory;
  executor.each_memory([&](const std::string& name, auto& value) { memory[name].push_back(value); });
  return memory;
}

void restore(Executor& executor, Memory memory) {
  memory.try_emplace(JointModel::kMemoryName, executor.joints());  // older snapshots lack it
  for (const auto& [name, ours] : save(executor)) {
    if (!memory.contains(name) || memory.at(name).size() != ours.size()) {
      throw py::value_error("the executor's memory of " + name + " is missing, or of another robot");
    }
  }
  std::map<std::string, size_t> taken;
  executor.each_memory([&]<class T>(const std::string& name, T& value) {
    value = static_cast<T>(memory.at(name)[taken[name]++]);
  });
}

// It keeps the driver alive.
template <class Driver>
py::capsule capsule(const py::object& driver) {
  py::capsule found(&driver.cast<Driver&>().table, RT_DRIVER_CAPSULE, +[](PyObject* capsule) {
    Py_DECREF(PyCapsule_GetContext(capsule));
  });
  PyCapsule_SetContext(found.ptr(), driver.inc_ref().ptr());
  return found;
}

void measure(Mailbox& mailbox, const std::vector<double>& positions) {
  if (positions.size() != mailbox.positions.size()) throw py::value_error("one position for each joint");
  std::ranges::copy(positions, mailbox.positions.begin());
}

std::unique_ptr<Relay> make_relay(int joints, uint32_t patience) {
  if (joints < 1 || joints > kMaxJoints || patience < 1 || patience >= Relay::kSlots) {
    throw py::value_error("a relay has 1 to 32 joints, and a patience of 1 to 63 ticks");
  }
  return std::make_unique<Relay>(joints, patience);
}

PerJoint<double> per_joint(const Relay& relay, const std::vector<double>& values) {
  const auto finite = [](double x) { return std::isfinite(x); };
  if (std::ssize(values) != relay.table.joints || !std::ranges::all_of(values, finite)) {
    throw py::value_error("a reading has one finite number for each joint");
  }
  PerJoint<double> found{};
  std::ranges::copy(values, found.begin());
  return found;
}

void relay_reading(Relay& relay, double time_s, const std::vector<double>& positions,
                   const std::vector<double>& velocities) {
  relay.measure({time_s, per_joint(relay, positions), per_joint(relay, velocities)});
}

py::object take(Relay& relay) {
  const auto offer = relay.take();
  if (!offer) return py::none();
  return py::make_tuple(offer->time_s, py::array_t<double>(relay.table.joints, offer->positions.data()));
}

// Wraps a system call so that a failure raises OSError.
template <class... Arguments>
auto raise_on_failure(long (*call)(Arguments...)) {
  return [call](Arguments... arguments) {
    const long result = call(arguments...);
    if (result >= 0) return result;
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  };
}

}  // namespace

PYBIND11_MODULE(_native, m) {
  PYBIND11_NUMPY_DTYPE(Tick, time_s, late_s, work_s, bus_s, feedback_time_s, plan, unsent_frames,
                       obstacle, obstacle_joint, limited, moving, faults, status, loose, measured, velocity,
                       torque, temperature_c, reference, command);

  m.def("create_memory_file", raise_on_failure(create_memory_file), "name"_a);
  m.def("open_pidfd", raise_on_failure(open_pidfd), "pid"_a);
  m.def("signal_pidfd", raise_on_failure(signal_pidfd), "pidfd"_a, "signal_number"_a);

  py::class_<Workspace>(m, "Workspace")
      .def(py::init<double, double, std::vector<Box>>(), "floor"_a, "clearance"_a, "keep_out"_a);

  py::class_<JointLimits>(m, "JointLimits")
      .def(py::init(&make_limits), "lower"_a, "upper"_a, "velocity"_a, "acceleration"_a, "jerk"_a,
           "lead"_a, "blocked"_a, "group"_a, "dynamics"_a = std::array<double, 4>{0, 0, 0, 1})
      .def_readonly("lower", &JointLimits::lower)
      .def_readonly("upper", &JointLimits::upper)
      .def_readonly("velocity", &JointLimits::velocity)
      .def_readonly("acceleration", &JointLimits::acceleration)
      .def_readonly("jerk", &JointLimits::jerk)
      .def_readonly("lead", &JointLimits::lead);

  py::class_<Tracker>(m, "Tracker").def(py::init(&make_tracker), "preview"_a, "memory"_a, "feedback"_a);

  py::class_<Mailbox>(m, "Mailbox")
      .def(py::init<std::vector<double>>(), "positions"_a)
      .def("capsule", &capsule<Mailbox>)
      .def("measure", &measure, "positions"_a);

  py::class_<Relay>(m, "Relay")
      .def(py::init(&make_relay), "joints"_a, "patience"_a)
      .def("capsule", &capsule<Relay>)
      .def("measure", &relay_reading, "time_s"_a, "positions"_a, "velocities"_a)
      .def("restart", &Relay::restart)
      .def("take", &take);

  py::class_<Executor>(m, "Executor")
      .def(py::init(&make_executor), py::keep_alive<1, 2>(), "drivers"_a, "limits"_a, "period_s"_a,
           "feedback_timeout_s"_a, "workspace"_a)
      .def("step", [](Executor& executor, double now_s) { executor.step(now_s); }, "now_s"_a)
      .def("commit", &commit, "rows"_a, "start_s"_a, "row_period_s"_a, "tracker"_a = Tracker{})
      .def("hold", &Executor::hold)
      .def("halt", &Executor::halt)
      .def("resume", &Executor::resume)
      .def("clear_faults", &Executor::clear_faults)
      .def("tips", &tips, "pose"_a)
      .def("drain", &drain)
      .def("save", &save)
      .def("restore", &restore, "memory"_a)
      .def_property_readonly("period_s", &Executor::period_s)
      .def_property_readonly("dropped_ticks", [](Executor& executor) { return executor.ticks().dropped(); });

  py::class_<Ticker>(m, "Ticker")
      .def(py::init<Executor&, int, int, double>(), py::keep_alive<1, 2>(), "executor"_a, "priority"_a,
           "cpu"_a, "spin_s"_a)
      .def("stop", &Ticker::stop)
      .def_readonly("has_priority", &Ticker::has_priority)
      .def_readonly("is_pinned", &Ticker::is_pinned)
      .def_readonly("has_locked_memory", &Ticker::has_locked_memory);
}
