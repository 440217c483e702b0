"""Python's view of an arm's live state, which the tick goes on reading and writing."""

from libc.string cimport memset

from drivers.yam._frames import Feedback

STATE_BYTES = sizeof(State)


cdef class ArmState:
    def __cinit__(self, unsigned char[::1] memory not None):
        if len(memory) != STATE_BYTES:
            raise ValueError(f"an arm's state takes {STATE_BYTES} bytes, not {len(memory)}")
        self.memory = memory
        self.state = <State*>&memory[0]

    @property
    def commanded_s(self):
        return self.state.commanded_s or None

    @property
    def trouble(self):
        return self.state.trouble

    def save(self):
        return self.state[0]

    def restore(self, State values):
        self.state[0] = values

    def clear(self):
        memset(self.state, 0, sizeof(State))

    def clear_command_time(self):
        """Unlike `clear`, this is safe while another process drives the arm."""
        self.state.commanded_s = 0

    def begin(self, int index, feedback, double now_s):
        """Take up a motor that has just been enabled, where it says it is."""
        cdef Motor* motor = self.motor(index)
        motor.reading, motor.reading_s = feedback._asdict(), now_s
        motor.target = (motor.reading.position - motor.zero) / motor.scale

    def feedback(self, int index):
        return Feedback(**self.motor(index).reading)

    def feedback_s(self, int index):
        return self.motor(index).reading_s

    def mapping(self, int index):
        return self.motor(index).zero, self.motor(index).scale

    def set_mapping(self, int index, double zero, double scale):
        """Only while the motor is loose."""
        self.motor(index).zero, self.motor(index).scale = zero, scale

    def mode(self, int index):
        return self.motor(index).mode

    def set_mode(self, int index, Mode mode):
        self.motor(index).mode = mode

    def get_torque_offset(self, int index):
        return self.motor(index).push_nm

    def set_torque_offset(self, int index, double torque_nm):
        self.motor(index).push_nm = torque_nm

    cdef Motor* motor(self, int index) except NULL:
        if not 0 <= index < MOTORS:
            raise IndexError(index)
        return &self.state.motors[index]
