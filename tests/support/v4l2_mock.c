/* Preloaded, it answers Video4Linux ioctls on regular files, as uvcvideo does on a device node.
 *
 * A mock node is a file that begins with `struct node` and continues with the capture buffers,
 * so open and mmap need no interception. tests/support/cameras.py writes it. Deleting the file
 * disconnects the camera. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAGIC "V4L2MOCK"
enum { BUFFER_COUNT = 8, MAX_DESCRIPTORS = 1024 };

struct mode {
  uint32_t fourcc, width, height, max_rate_hz, frame_offset, frame_bytes;
  uint32_t step; /* if not 0, the sizes range from step x step to width x height */
};

struct node {
  char magic[8], model[32];
  /* One character for each frame, of which the last repeats: '.' intact, 'e' flagged as an error,
   * 't' truncated, 'z' zeroed, 'w' timestamped by the wall clock, 'b' blocks, 's' SIGSEGV. */
  char script[64];
  uint32_t stream_on_errno, buffer_offset, buffer_bytes, mode_count;
  struct mode modes[8];
};

static struct stream {
  struct mode mode;
  uint32_t rate_hz, sequence, queue[BUFFER_COUNT], queued_count, dequeued_count;
  int64_t start_ns;
} streams[MAX_DESCRIPTORS];

static int64_t read_clock_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int enumerate_format(const struct node *node, struct v4l2_fmtdesc *format) {
  if (format->type != V4L2_BUF_TYPE_VIDEO_CAPTURE) return EINVAL;
  for (uint32_t i = 0, index = 0; i < node->mode_count; i++) {
    format->pixelformat = node->modes[i].fourcc;
    if ((!i || format->pixelformat != node->modes[i - 1].fourcc) && index++ == format->index) return 0;
  }
  return EINVAL;
}

static int enumerate_size(const struct node *node, struct v4l2_frmsizeenum *size) {
  for (uint32_t i = 0, index = 0; i < node->mode_count; i++) {
    const struct mode m = node->modes[i];
    if (m.fourcc != size->pixel_format || index++ != size->index) continue;
    size->type = m.step ? V4L2_FRMSIZE_TYPE_STEPWISE : V4L2_FRMSIZE_TYPE_DISCRETE;
    if (m.step) size->stepwise = (struct v4l2_frmsize_stepwise){m.step, m.width, m.step, m.step, m.height, m.step};
    else size->discrete = (struct v4l2_frmsize_discrete){m.width, m.height};
    return 0;
  }
  return EINVAL;
}

/* An unsupported format or size is no error: the driver substitutes one that it supports. */
static int set_format(const struct node *node, struct stream *stream, struct v4l2_pix_format *format) {
  for (int i = 0, best_score = -1; i < (int)node->mode_count; i++) {
    const struct mode m = node->modes[i];
    const int score = 2 * (m.fourcc == format->pixelformat) + (m.width == format->width && m.height == format->height);
    if (score > best_score) best_score = score, stream->mode = m;
  }
  stream->rate_hz = stream->mode.max_rate_hz;
  *format = (struct v4l2_pix_format){.width = stream->mode.width, .height = stream->mode.height,
      .pixelformat = stream->mode.fourcc, .field = V4L2_FIELD_NONE, .sizeimage = node->buffer_bytes};
  return 0;
}

static int dequeue_buffer(int fd, const struct node *node, struct stream *stream, struct v4l2_buffer *buffer) {
  const size_t last = strlen(node->script) - 1;
  const char action = node->script[stream->sequence < last ? stream->sequence : last];
  while (action == 'b') pause();
  if (action == 's') *(volatile int *)0 = 0;

  int64_t time_ns = stream->start_ns + ++stream->sequence * 1000000000LL / stream->rate_hz;
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){time_ns / 1000000000, time_ns % 1000000000}, 0);
  if (action == 'w') time_ns = read_clock_ns(CLOCK_REALTIME);
  buffer->timestamp = (struct timeval){time_ns / 1000000000, time_ns % 1000000000 / 1000};
  buffer->index = stream->queue[stream->dequeued_count++ % BUFFER_COUNT];
  buffer->flags = action == 'e' ? V4L2_BUF_FLAG_ERROR : 0;
  buffer->bytesused = stream->mode.frame_bytes / (action == 't' ? 2 : 1);

  char *data = mmap(0, node->buffer_bytes, PROT_WRITE, MAP_SHARED, fd, node->buffer_offset + buffer->index * node->buffer_bytes);
  if (action == 'z') memset(data, 0, buffer->bytesused);
  else pread(fd, data, buffer->bytesused, stream->mode.frame_offset);
  return munmap(data, node->buffer_bytes);
}

/* Returns 0 or an errno. */
static int handle_request(int fd, const struct node *node, uint32_t request, void *argument) {
  struct stream *stream = &streams[fd];
  struct v4l2_buffer *buffer = argument;
  switch (request) {
    case VIDIOC_QUERYCAP: {
      struct v4l2_capability *capability = memset(argument, 0, sizeof *capability);
      memcpy(capability->card, node->model, sizeof capability->card);
      capability->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
      return 0;
    }
    case VIDIOC_G_INPUT: return *(int *)argument = 0;
    case VIDIOC_ENUMINPUT: case VIDIOC_STREAMOFF: return 0;
    case VIDIOC_ENUM_FMT: return enumerate_format(node, argument);
    case VIDIOC_ENUM_FRAMESIZES: return enumerate_size(node, argument);
    case VIDIOC_S_FMT: return set_format(node, stream, &((struct v4l2_format *)argument)->fmt.pix);
    case VIDIOC_G_PARM: case VIDIOC_S_PARM: {
      struct v4l2_captureparm *parameters = &((struct v4l2_streamparm *)argument)->parm.capture;
      const struct v4l2_fract period = parameters->timeperframe;
      if (request == VIDIOC_S_PARM && period.denominator / period.numerator < stream->rate_hz)
        stream->rate_hz = period.denominator / period.numerator;
      parameters->capability = V4L2_CAP_TIMEPERFRAME;
      parameters->timeperframe = (struct v4l2_fract){1, stream->rate_hz};
      return 0;
    }
    case VIDIOC_REQBUFS:
      ((struct v4l2_requestbuffers *)argument)->count = BUFFER_COUNT;
      return stream->sequence = stream->queued_count = stream->dequeued_count = 0;
    case VIDIOC_QUERYBUF:
      buffer->length = node->buffer_bytes;
      buffer->m.offset = node->buffer_offset + buffer->index * node->buffer_bytes;
      return 0;
    case VIDIOC_QBUF:
      stream->queue[stream->queued_count++ % BUFFER_COUNT] = buffer->index;
      return 0;
    case VIDIOC_STREAMON:
      stream->start_ns = read_clock_ns(CLOCK_MONOTONIC);
      return node->stream_on_errno;
    case VIDIOC_DQBUF: return dequeue_buffer(fd, node, stream, buffer);
    default: return ENOTTY;
  }
}

int ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);

  struct node node;
  struct stat status;
  if (_IOC_TYPE(request) != 'V' || fd >= MAX_DESCRIPTORS || pread(fd, &node, sizeof node, 0) != sizeof node ||
      memcmp(node.magic, MAGIC, sizeof node.magic) || fstat(fd, &status))
    return syscall(SYS_ioctl, fd, request, argument);
  const int error = status.st_nlink ? handle_request(fd, &node, request, argument) : ENODEV;
  return error ? (errno = error, -1) : 0;
}
