"""One arm's side of the tick: feedback in and commands out, without the GIL."""

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.errno cimport EAGAIN, ENOBUFS, errno
from libc.math cimport fabs, fmax, fmin, sin
from libc.string cimport memcmp, memcpy
from posix.time cimport timespec

from drivers.yam._arm cimport LINKS, Base, Mechanics, cover_arm, holding_torques, mechanics_of
from drivers.yam._frames cimport Command, Ranges, Reading, byte, pack, ranges_of, unpack
from drivers.yam._state cimport GRIPPER, MOTORS, ArmState, Mode, Motor, State, Trouble
from drivers.yam._table cimport RT_DRIVER_CAPSULE, rt_driver, rt_feedback, rt_sphere, rt_target

from drivers.yam import model
from drivers.yam.gripper import CRANK_CLOSED_RAD

cdef extern from "<sys/socket.h>" nogil:
    enum:
        MSG_DONTWAIT
        MSG_NOSIGNAL
    ssize_t recv(int, void*, size_t, int)
    ssize_t send(int, const void*, size_t, int)

cdef extern from "<poll.h>" nogil:
    enum:
        POLLIN
    struct pollfd:
        int fd
        short events, revents
    int ppoll(pollfd*, unsigned long, const timespec*, const void*)

cdef extern from "<linux/can.h>":
    const unsigned CAN_ERR_FLAG
    struct can_frame:
        unsigned can_id
        byte can_dlc
        byte[8] data

cdef extern from "<linux/can/error.h>":
    const unsigned CAN_ERR_BUSOFF

cdef enum:
    ENABLED = 1
    MAX_FRAMES_PER_READ = 64  # a flooded bus must not hold up the tick
    ANSWER_WAIT_NS = 500_000  # for each frame, when they go one at a time

cdef int REPLY_OFFSET = model.REPLY_OFFSET
cdef double CLOSED_RAD = CRANK_CLOSED_RAD
cdef double GAIN_RAMP_S = 0.2
cdef double MAX_FEEDFORWARD_NM = 25
cdef double FEEDFORWARD_NM_PER_S = 100
cdef double LONGEST_STEP_S = 0.02  # a stall buys no larger step in gain or torque
cdef double JUMP_SLACK_RAD = 0.2
cdef double LARGEST_JUMP_RAD = 8  # a power cycle moves a reading by a turn
cdef double FLOAT_FEEDBACK_S = 0.06  # frozen gravity torque would let a floating arm run away
cdef double LONG_AGO_S = -1  # makes the executor fault at once
cdef double MOSFET_HEADROOM_C = 20  # it trips this much hotter than the coil

cdef struct Gains:
    Ranges ranges
    double kp, kd, floating_kd, gravity_factor

cdef struct Context:
    int socket
    State* state
    Gains[MOTORS] gains
    Mechanics mechanics
    Base base
    double payload_kg, cap_nm, crank_cap_nm
    bint velocity_feedforward, one_at_a_time


cdef class Stream:
    """Drives seven motors over a socket that carries `struct can_frame`."""

    cdef ArmState arm
    cdef Context context
    cdef rt_driver driver

    def __init__(
        self, int socket, ArmState arm not None, *, spec, joints, gravity_factors, payload_kg,
        base, velocity_feedforward, one_at_a_time,
    ):
        """`joints` has the gains to use. `base` is x, y, z and yaw in the workspace, or None."""
        self.arm = arm
        self.context.socket, self.context.state = socket, arm.state
        self.context.mechanics, self.context.payload_kg = mechanics_of(spec), payload_kg
        self.context.cap_nm = spec.gripper.cap_nm
        self.context.crank_cap_nm = spec.gripper.crank_cap_nm
        self.context.velocity_feedforward = velocity_feedforward
        self.context.one_at_a_time = one_at_a_time
        for i, (joint, factor) in enumerate(zip(joints, (*gravity_factors, 0), strict=True)):
            self.context.gains[i] = Gains(
                ranges_of(joint.motor), joint.kp, joint.kd, joint.floating_kd, factor
            )
        self.driver = rt_driver(&self.context, MOTORS, read, write, NULL)
        if base is not None:
            self.context.base = Base(base[0], base[1], base[2], base[3])
            self.driver.cover = cover

    def use_socket(self, int socket):
        self.context.socket = socket

    def capsule(self):
        """The table of functions for the executor. It keeps this stream alive."""
        capsule = PyCapsule_New(&self.driver, RT_DRIVER_CAPSULE, release)
        PyCapsule_SetContext(capsule, <void*>self)
        Py_INCREF(self)
        return capsule


cdef void release(object capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetContext(capsule))


def send_command(int socket, int motor_id, const byte[::1] data not None):
    """Send as the tick does. False if the bus is full or the bytes would be a special frame."""
    return len(data) == 8 and transmit(socket, motor_id, &data[0]) == Trouble.NONE


cdef can_frame blank_frame


cdef Trouble transmit(int socket, int motor_id, const byte* data) noexcept nogil:
    if memcmp(data, b"\xff\xff\xff\xff\xff\xff\xff", 7) == 0 and 0xFB <= data[7] <= 0xFE:
        return Trouble.FULL  # dropped: it would mean clear error, enable, disable or set zero
    cdef can_frame frame = blank_frame
    frame.can_id, frame.can_dlc = motor_id, 8
    memcpy(frame.data, data, 8)
    if send(socket, &frame, sizeof(frame), MSG_DONTWAIT | MSG_NOSIGNAL) > 0:
        return Trouble.NONE
    return Trouble.FULL if errno == ENOBUFS or errno == EAGAIN else Trouble.GONE


cdef int cover(void* pointer, const double* positions, rt_sphere* spheres) noexcept nogil:
    cdef Context* context = <Context*>pointer
    return cover_arm(&context.mechanics, &context.base, positions, spheres)


cdef void read(void* pointer, double now_s, rt_feedback* feedback) noexcept nogil:
    cdef Context* context = <Context*>pointer
    cdef Motor* motor
    cdef bint loose
    cdef int i
    receive(context, now_s)
    for i in range(MOTORS):
        motor = &context.state.motors[i]
        loose = motor.stiffness == 0 and not wants_stiffness(context.state, i, now_s)
        feedback[i] = rt_feedback(
            position=position(motor),
            velocity=motor.reading.velocity / motor.scale,
            torque=motor.reading.torque if motor.scale > 0 else -motor.reading.torque,
            temperature_c=fmax(motor.reading.temp_coil, motor.reading.temp_mos - MOSFET_HEADROOM_C),
            time_s=LONG_AGO_S if context.state.trouble >= Trouble.GONE else motor.reading_s,
            target=position(motor) if loose else motor.target,
            status=motor.reading.status,
            healthy=motor.reading.status == ENABLED,
            loose=loose,
        )


cdef void receive(Context* context, double now_s) noexcept nogil:
    cdef can_frame frame
    cdef unsigned index
    cdef ssize_t size
    cdef int i
    for i in range(MAX_FRAMES_PER_READ):
        size = recv(context.socket, &frame, sizeof(frame), MSG_DONTWAIT)
        if size <= 0:
            break
        if size != <ssize_t>sizeof(frame):
            continue
        index = frame.can_id - REPLY_OFFSET - 1
        if frame.can_id & CAN_ERR_FLAG and frame.can_id & CAN_ERR_BUSOFF:
            context.state.trouble = Trouble.BUS_OFF
        elif index < MOTORS and frame.can_dlc == 8:
            accept(context.state, index, &context.gains[index].ranges, frame.data, now_s)


cdef void accept(
    State* state, int index, const Ranges* ranges, const byte* data, double now_s
) noexcept nogil:
    cdef Motor* motor = &state.motors[index]
    cdef Reading reading = unpack(ranges, data)
    cdef double possible = JUMP_SLACK_RAD + ranges.velocity * (now_s - motor.reading_s)
    # A register answer has a feedback frame's id, and shows only by its impossible position.
    if reading.motor_id != index + 1 or (
        fabs(reading.position - motor.reading.position) > fmin(possible, LARGEST_JUMP_RAD)
    ):
        return
    motor.reading = reading
    motor.reading_s = fmax(state.commanded_s, motor.reading_s)  # it speaks only when spoken to
    if state.trouble == Trouble.BUS_OFF:
        state.trouble = Trouble.NONE
    if reading.status != ENABLED:  # so that, if it is enabled again, it starts softly from there
        motor.stiffness = motor.feedforward_nm = 0


cdef int write(void* pointer, double now_s, const rt_target* targets) noexcept nogil:
    cdef Context* context = <Context*>pointer
    cdef State* state = context.state
    cdef Command command
    cdef byte[8] data
    cdef Trouble trouble = Trouble.NONE, outcome
    cdef int i, unsent = 0
    for i in range(MOTORS):
        state.motors[i].target = targets[i].position
    ease(context, now_s, fmin(now_s - state.commanded_s, LONGEST_STEP_S))
    state.commanded_s = now_s
    for i in range(MOTORS):
        command = command_for(context, i, targets[i])
        outcome = Trouble.FULL
        if pack(&context.gains[i].ranges, &command, data):
            outcome = transmit(context.socket, i + 1, data)
        if outcome != Trouble.NONE:
            trouble = outcome
            unsent += 1
        elif context.one_at_a_time:
            await_answer(context, now_s)
    if state.trouble != Trouble.BUS_OFF:  # only an answer ends that
        state.trouble = trouble
    return unsent


cdef void await_answer(Context* context, double now_s) noexcept nogil:
    cdef pollfd readable = pollfd(context.socket, POLLIN, 0)
    cdef timespec patience = timespec(0, ANSWER_WAIT_NS)
    if ppoll(&readable, 1, &patience, NULL) > 0:
        receive(context, now_s)


cdef bint wants_stiffness(const State* state, int index, double now_s) noexcept nogil:
    cdef const Motor* motor = &state.motors[index]
    cdef int i
    if motor.reading.status != ENABLED or motor.mode == Mode.PUSH:
        return False
    for i in range(LINKS):
        if now_s - state.motors[i].reading_s > FLOAT_FEEDBACK_S:
            return True
    return motor.mode == Mode.HOLD


cdef void ease(Context* context, double now_s, double elapsed_s) noexcept nogil:
    """Moves gains and gravity torque towards what they should be, at a bounded rate."""
    cdef double[MOTORS] angles, torques
    cdef double wanted
    cdef Motor* motor
    cdef int i
    for i in range(LINKS):
        angles[i] = position(&context.state.motors[i])
    holding_torques(&context.mechanics, angles, context.payload_kg, torques)
    torques[GRIPPER] = 0
    for i in range(MOTORS):
        motor = &context.state.motors[i]
        wanted = wants_stiffness(context.state, i, now_s)
        motor.stiffness += within(wanted - motor.stiffness, elapsed_s / GAIN_RAMP_S)
        if motor.reading.status == ENABLED:
            wanted = context.gains[i].gravity_factor * torques[i]
            if i != GRIPPER:
                wanted += motor.stiffness * motor.push_nm  # so a floating arm gets no offset
            wanted = within(wanted, MAX_FEEDFORWARD_NM) - motor.feedforward_nm
            motor.feedforward_nm += within(wanted, FEEDFORWARD_NM_PER_S * elapsed_s)

    # Softening the gripper's gains caps its force, and leaves the target as the limiter made it.
    motor = &context.state.motors[GRIPPER]
    wanted = context.gains[GRIPPER].kp * fabs(motor.scale * (motor.target - position(motor)))
    motor.stiffness = fmin(motor.stiffness, torque_cap(context, motor) / wanted)


cdef double torque_cap(const Context* context, const Motor* gripper) noexcept nogil:
    """A crank has the most leverage near its ends, so there it gets the least torque."""
    cdef double opened = fmin(fmax(position(gripper), 0), 1) * fabs(gripper.scale)
    return context.cap_nm + context.crank_cap_nm * fmax(sin(CLOSED_RAD + opened), 0)


cdef Command command_for(const Context* context, int index, rt_target target) noexcept nogil:
    cdef const Motor* motor = &context.state.motors[index]
    cdef const Gains* gains = &context.gains[index]
    cdef bint with_velocity = context.velocity_feedforward and index != GRIPPER  # keeps its cap
    cdef double push_nm = motor.push_nm if index == GRIPPER else 0
    return Command(
        position=motor.zero + motor.scale * target.position,
        velocity=motor.scale * target.velocity if with_velocity else 0,
        kp=motor.stiffness * gains.kp,
        kd=gains.floating_kd + motor.stiffness * (gains.kd - gains.floating_kd),
        torque=motor.feedforward_nm + within(push_nm, context.cap_nm + context.crank_cap_nm),
    )


cdef inline double position(const Motor* motor) noexcept nogil:
    return (motor.reading.position - motor.zero) / motor.scale


cdef inline double within(double x, double limit) noexcept nogil:
    return fmin(fmax(x, -limit), limit)
