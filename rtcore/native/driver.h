/* What a driver hands the executor, in a PyCapsule named RT_DRIVER_CAPSULE.
 * Its functions run inside the tick: no GIL, no allocation, no blocking. */
#pragma once

#define RT_DRIVER_CAPSULE "rtcore.driver"
#define RT_MAX_SPHERES 32

/* One joint's last validated reading, in robot units. */
typedef struct {
  double position, velocity, torque, temperature_c;
  double time_s; /* the reading is no older than this, on the clock of `now_s` */
  double target; /* where the executor takes up the joint: when it begins, and while it is loose */
  int status;    /* the driver's own code, for fault messages */
  int healthy;
  int loose; /* it is not being driven to a target */
} rt_feedback;

typedef struct {
  double position, velocity;
} rt_target;

typedef struct {
  double x, y, z, radius;
} rt_sphere;

typedef struct {
  void* context;
  int joints;
  void (*read)(void* context, double now_s, rt_feedback* feedback);
  /* Returns how many frames could not be sent. */
  int (*write)(void* context, double now_s, const rt_target* targets);
  /* Covers the arm at `positions` with spheres in the workspace's frame, the last of them at its
   * tip, and returns how many. NULL if the arm's place is unknown. */
  int (*cover)(void* context, const double* positions, rt_sphere* spheres);
} rt_driver;
