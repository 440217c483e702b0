// Drives the safety core without Python, for long runs, sanitizers, coverage and mutation.
// Usage: harness TICKS. It exits with 1 at the first broken promise.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>

#include "ticker.hpp"

using namespace rtcore;

#define REQUIRE(x) ((x) ? void() : (std::printf("line %d: %s\n", __LINE__, #x), std::exit(1)))

constexpr double kPeriod = 0.01, kRadius = 0.1, kFloor = -0.5, kClearance = 0.05;
constexpr int kJoints = 7;  // two balls that slide along x, y and z, and one joint with no shape
const Box kBox{{0.4, -0.2, -1}, {0.8, 0.2, 0.3}};
const Tracker kSmooth{{0.3345}, 1, 0.6655, 0};

struct Joint {
  double sent[4] = {};  // newest first
  rt_feedback feedback{};
  bool stuck = false, silent = false;
  double sag = 0;  // the steady-state error
  Interval furthest;
  int trusted = 0;  // targets in a row that the joint was driven to
};

struct Part {
  Joint* joints;
  int count;
};

void read_joints(void* context, double now_s, rt_feedback* out) {
  for (Joint& joint : std::span(((Part*)context)->joints, ((Part*)context)->count)) {
    rt_feedback& feedback = joint.feedback;
    if (!joint.silent) {
      feedback.velocity = joint.stuck ? 0 : (joint.sent[0] + joint.sag - feedback.position) / kPeriod;
      feedback.position += feedback.velocity * kPeriod;
      feedback.time_s = now_s;
    }
    feedback.target = feedback.position;
    *out++ = feedback;
  }
}

int write_joints(void* context, double, const rt_target* targets) {
  for (Joint& joint : std::span(((Part*)context)->joints, ((Part*)context)->count)) {
    std::copy_backward(joint.sent, joint.sent + 3, joint.sent + 4);
    joint.sent[0] = targets++->position;
    joint.trusted = joint.feedback.loose ? 0 : joint.trusted + 1;
  }
  return 0;
}

int cover(void*, const double* at, rt_sphere* spheres) { return *spheres = {at[0], at[1], at[2], kRadius}, 1; }

struct Bench {
  std::vector<JointLimits> limits;
  Joint joints[kJoints];
  Part parts[3] = {{joints, 3}, {joints + 3, 3}, {joints + 6, 1}};
  Executor executor;
  double now_s = 0, deepest = 0;
  Tick tick{};

  explicit Bench(std::vector<JointLimits> given = usual(), double height = 0)
      : limits(given),
        executor({{parts, 3, read_joints, write_joints, cover}, {parts + 1, 3, read_joints, write_joints, cover}, {parts + 2, 1, read_joints, write_joints, nullptr}},
                 limits, kPeriod, 0.25, {kFloor, kClearance, {kBox}}) {
    const double start[kJoints] = {0, 0.3, height, 0, -0.3, 0, 0};
    for (int j = 0; j < kJoints; ++j) {
      std::fill_n(joints[j].sent, 4, joints[j].feedback.position = start[j]);
      joints[j].feedback.healthy = true;
    }
    deepest = depth();
  }

  static std::vector<JointLimits> usual() {
    std::vector<JointLimits> limits;
    for (int j = 0; j < kJoints; ++j) limits.push_back({-1, 1, 2, 8, 400, 0.4, 0.2, j / 3});
    return limits;
  }

  double at(int j) const { return joints[j].sent[0]; }

  double depth() const {
    double depth = 2 * kRadius + kClearance - std::hypot(at(0) - at(3), at(1) - at(4), at(2) - at(5));
    for (const int first : {0, 3}) {
      double away[3];
      for (int i = 0; i < 3; ++i) away[i] = at(first + i) - std::clamp(at(first + i), kBox.first[i], kBox.second[i]);
      depth = std::max({depth, kFloor + kRadius - at(first + 2), kRadius + kClearance - std::hypot(away[0], away[1], away[2])});
    }
    return depth;
  }

  void aim(std::array<double, kJoints> goal) {
    auto plan = std::make_unique<Plan>(Plan{0, now_s, 1, 2, {}, kSmooth});
    for (const int row : {0, 1}) std::copy(goal.begin(), goal.end(), plan->rows[row].begin());
    executor.commit(*plan);
  }

  void run(int ticks) {
    while (ticks--) {
      executor.step(now_s += kPeriod);
      while (executor.ticks().pop(tick)) {}
      REQUIRE(depth() <= std::max(deepest, 0.0) + 1e-6);
      for (int j = 0; j < kJoints; ++j) check(joints[j], limits[j]);
    }
  }

  static void check(Joint& joint, const JointLimits& limit) {
    if (joint.trusted < 4) return;
    const double* p = joint.sent;
    const double t = kPeriod, rounding = 1e-12;
    REQUIRE(std::abs(p[0] - p[1]) <= limit.velocity * t + rounding);
    REQUIRE(std::abs(p[0] - 2 * p[1] + p[2]) <= limit.acceleration * t * t + rounding);
    REQUIRE(std::abs(p[0] - 3 * p[1] + 3 * p[2] - p[3]) <= limit.jerk * t * t * t + rounding);
    REQUIRE(limit.lower - 1e-7 <= p[0] && p[0] <= limit.upper + 1e-7);
    // A measurement that falls back cannot stop a moving target dead. So the lead counts from
    // wherever the joint has been measured since the target last moved the other way.
    const double measured = joint.feedback.position;
    if (p[0] <= p[1] && p[1] <= p[2]) joint.furthest.upper = std::max(measured, p[0] - limit.lead);
    if (p[0] >= p[1] && p[1] >= p[2]) joint.furthest.lower = std::min(measured, p[0] + limit.lead);
    joint.furthest = joint.furthest.including(measured);
    REQUIRE(joint.furthest.lower - limit.lead - 1e-6 <= p[0] && p[0] <= joint.furthest.upper + limit.lead + 1e-6);
  }
};

long hostile_plans(long ticks) {
  std::mt19937_64 random(0);
  const auto between = [&](double low, double high) {  // log-uniform
    return low * std::pow(high / low, std::uniform_real_distribution()(random));
  };
  const auto chance = [&](double p) { return std::bernoulli_distribution(p)(random); };
  std::normal_distribution normal;
  auto plan = std::make_unique<Plan>();
  long done = 0;
  while (done < ticks) {
    auto limits = Bench::usual();
    for (JointLimits& l : limits) {
      l = {-between(0.35, 2), between(0.35, 2), between(0.1, 5), between(0.5, 50), between(5, 5000), between(0.05, 2), kInfinity, l.group};
      if (chance(0.05)) l.dynamics = {between(1e-4, 1), between(1e-3, 1), between(1e-3, 1), 1};
    }
    const auto bench = std::make_unique<Bench>(limits);
    for (int round = 0; round < 40; ++round) {
      *plan = {0, bench->now_s + 0.2 * normal(random), between(1e-3, 1), static_cast<int>(between(2, 128)), {}};
      if (chance(0.7)) plan->tracker = kSmooth;
      if (chance(0.2)) plan->tracker = {{normal(random), normal(random)}, 2, between(0.01, 0.99), normal(random)};
      const double size = between(1e-4, 1e3), memory = chance(0.5);
      for (int row = 0; row < plan->length; ++row) {
        for (int j = 0; j < kJoints; ++j) {
          plan->rows[row][j] = (row ? memory * plan->rows[row - 1][j] : bench->at(j)) + size * normal(random);
        }
      }
      bench->executor.commit(*plan);
      if (chance(0.1)) bench->executor.hold();
      for (Joint& joint : bench->joints) joint.stuck = chance(0.1);
      const int length = static_cast<int>(between(1, 100));
      bench->run(length);
      done += length;
    }
  }
  return done;
}

void the_envelope_alone_keeps_every_limit() {
  const JointLimits limit = Bench::usual()[0];
  const Envelope envelope(limit, kPeriod);
  Joint joint{.trusted = 4};
  Motion motion;
  for (int tick = 0; tick < 2000; ++tick) {
    motion = envelope.step(motion, tick / 200 % 2 ? -9 : 9, {limit.lower, limit.upper});
    std::copy_backward(joint.sent, joint.sent + 3, joint.sent + 4);
    joint.sent[0] = joint.feedback.position = motion.position;
    Bench::check(joint, limit);
  }
}

void a_legal_ramp_stops_at_each_bound() {
  for (const double way : {-1, 1}) {
    for (const bool stuck : {false, true}) {
      auto limits = Bench::usual();
      limits[6].blocked = kInfinity;
      const auto bench = std::make_unique<Bench>(limits);
      auto plan = std::make_unique<Plan>(Plan{0, 0, 0.1, 50, {}, kSmooth});
      for (int row = 0; row < 50; ++row) plan->rows[row] = {0, 0.3, 0, 0, -0.3, 0, way * 0.003 * row * row};
      bench->joints[6].stuck = stuck;
      bench->executor.commit(*plan);
      bench->run(300);
      REQUIRE(std::abs(bench->at(6) - way * (stuck ? 0.4 : 1)) < 1e-6);
    }
  }
}

void each_obstacle_stops_only_the_group_that_heads_for_it() {
  const std::pair<std::array<double, kJoints>, Obstacle> cases[] = {
      {{0, 0.3, -1, 0, -0.3, 0, 0.5}, Obstacle::kTable},
      {{0.6, 0.1, 0, 0, -0.3, 0, 0.5}, Obstacle::kKeepOut},
      {{0, -0.3, 0, 0, -0.3, 0, 0.5}, Obstacle::kOtherArm}};
  for (const auto& [goal, obstacle] : cases) {
    const auto bench = std::make_unique<Bench>();
    bench->aim(goal);
    bench->run(300);
    REQUIRE(bench->tick.obstacle == obstacle && bench->depth() > -2e-3 && std::abs(bench->at(6) - 0.5) < 1e-6);
  }
  const auto buried = std::make_unique<Bench>(Bench::usual(), -0.7);
  buried->aim({0, 0.3, 0, 0, -0.3, 0, 0});
  buried->run(300);
  REQUIRE(std::abs(buried->at(2)) < 1e-6);
}

void a_sagging_joint_stops_at_the_predicted_clearance() {
  const auto bench = std::make_unique<Bench>();
  bench->run(1);
  bench->joints[0].sag = 0.1;
  bench->aim({0, 0.1, 0, 0, -0.3, 0, 0});
  bench->run(300);
  bench->aim({0.6, 0.1, 0, 0, -0.3, 0, 0});
  bench->run(300);
  const double gap = kBox.first[0] - bench->joints[0].feedback.position - kRadius;
  REQUIRE(bench->tick.obstacle == Obstacle::kKeepOut && std::abs(gap - kClearance / 2) < 2e-3);
}

void each_fault_halts_once_and_latches() {
  for (const Fault fault : {kSilent, kMotorStatus, kBlocked}) {
    for (const double way : {-1, 1}) {
      const auto bench = std::make_unique<Bench>();
      Joint& joint = bench->joints[6];
      bench->aim({0, 0.3, 0, 0, -0.3, 0, way});
      bench->run(5);
      joint.silent = fault == kSilent, joint.stuck = fault == kBlocked;
      joint.feedback.loose = !(joint.feedback.healthy = fault != kMotorStatus);
      bench->run(fault == kMotorStatus ? 0 : 15);
      REQUIRE(bench->tick.faults[6] == 0);
      bench->run(fault == kBlocked ? 40 : 15);
      REQUIRE(bench->tick.faults[6] == fault && bench->tick.plan == 0);
      bench->run(30);
      bench->executor.resume();
      bench->aim({0, 0.5, 0, 0, -0.3, 0, 0});
      bench->run(100);
      REQUIRE(std::abs(bench->at(1) - 0.5) < 1e-6 && bench->tick.faults[6] == (fault & ~kBlocked));
      joint.silent = joint.stuck = joint.feedback.loose = false, joint.feedback.healthy = true;
      bench->executor.clear_faults();
      bench->run(2);
      REQUIRE(bench->tick.faults[6] == 0);
    }
  }
}

void a_move_that_ruckig_refuses_is_not_begun() {
  auto limits = Bench::usual();
  limits[0].velocity = 1e-6;  // it would take days
  const auto bench = std::make_unique<Bench>(limits);
  bench->aim({-1, 0.3, 0, 0, -0.3, 0, 0});
  bench->run(10);
  REQUIRE(bench->at(0) == 0);
}

void wrong_sizes_are_refused() {
  for (const int driven : {1, 33}) {
    try {
      Executor({{nullptr, driven, read_joints, write_joints, nullptr}}, std::vector(33, Bench::usual()[0]), kPeriod, 1, {});
      REQUIRE(false);
    } catch (const std::invalid_argument&) {}
  }
}

void unread_ticks_are_dropped_and_counted() {
  const auto bench = std::make_unique<Bench>();
  for (int tick = 0; tick < 2050; ++tick) bench->executor.step(tick * kPeriod);
  REQUIRE(bench->executor.ticks().dropped() == 2);
}

void three_threads_share_the_executor() {
  const auto bench = std::make_unique<Bench>();
  for (int i = 0; i < 5; ++i) bench->aim({});  // one more than fits
  Ticker ticker(bench->executor, 0, 0, 0);
  std::jthread stopper([&] {
    for (int i = 0; i < 20; ++i) sleep_until(monotonic_s() + 0.023), bench->executor.halt();
  });
  for (int i = 0; i < 100; ++i) {
    if (i % 7 == 0) bench->executor.resume(), bench->executor.clear_faults();
    bench->aim({0, 0.3, 0, 0, -0.3, 0, i % 2 - 0.5});
    sleep_until(monotonic_s() + 0.005);
    while (bench->executor.ticks().pop(bench->tick)) {}
  }
  REQUIRE(bench->tick.time_s > 0);
}

int main(int, char** arguments) {
  the_envelope_alone_keeps_every_limit();
  a_legal_ramp_stops_at_each_bound();
  each_obstacle_stops_only_the_group_that_heads_for_it();
  a_sagging_joint_stops_at_the_predicted_clearance();
  each_fault_halts_once_and_latches();
  a_move_that_ruckig_refuses_is_not_begun();
  wrong_sizes_are_refused();
  unread_ticks_are_dropped_and_counted();
  three_threads_share_the_executor();
  std::printf("%ld hostile ticks\n", hostile_plans(std::atol(arguments[1])));
}
