// System calls that Python's `os` and `signal` lack when the interpreter was built against an old
// C library, as conda-forge's is. Each returns -1 and sets errno on failure.
#pragma once

#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rtcore {

// Old kernel headers lack these too. They are the same on x86-64 and arm64.
constexpr long kPidfdSendSignal = 424, kPidfdOpen = 434;

inline long create_memory_file(const char* name) {
  return syscall(SYS_memfd_create, name, MFD_CLOEXEC);
}

inline long open_pidfd(int pid) { return syscall(kPidfdOpen, pid, 0); }

inline long signal_pidfd(int pidfd, int signal_number) {
  return syscall(kPidfdSendSignal, pidfd, signal_number, nullptr, 0);
}

}  // namespace rtcore
