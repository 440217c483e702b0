/* Preloaded, it counts the allocations of the thread named rtcore-tick. */
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>

long tick_allocations;

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

static void count(void) {
  char name[16];
  prctl(PR_GET_NAME, name);
  tick_allocations += strcmp(name, "rtcore-tick") == 0;
}

void* malloc(size_t size) { return count(), __libc_malloc(size); }
void* calloc(size_t n, size_t size) { return count(), __libc_calloc(n, size); }
void* realloc(void* old, size_t size) { return count(), __libc_realloc(old, size); }
void* aligned_alloc(size_t alignment, size_t size) { return count(), __libc_memalign(alignment, size); }
