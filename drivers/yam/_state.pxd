# An arm's live state. It lies in memory that the daemon shares with its standby.

from drivers.yam._arm cimport LINKS
from drivers.yam._frames cimport Reading

cdef enum:
    MOTORS = LINKS + 1
    GRIPPER = LINKS

cpdef enum Mode:
    HOLD
    FLOAT  # gravity torque only
    PUSH  # a plain torque, while the gripper's ends are unknown

cpdef enum Trouble:
    NONE
    FULL
    GONE
    BUS_OFF

cdef struct Motor:
    double zero, scale  # motor angle = zero + scale * joint position
    Mode mode
    double push_nm  # the torque offset: a gripper's in PUSH, or an arm joint's sag compensation
    double target, stiffness, feedforward_nm  # as last sent
    Reading reading
    double reading_s

cdef struct State:
    double commanded_s  # 0 while nobody drives the arm
    Trouble trouble
    Motor[MOTORS] motors

cdef class ArmState:
    cdef State* state
    cdef unsigned char[::1] memory
    cdef Motor* motor(self, int index) except NULL
