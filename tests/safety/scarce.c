// Preloaded into a host, this makes one of libulna.so's requests for memory or for a thread fail.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);

// The request that brings this to zero fails. With `lasting`, so do all later ones.
int countdown, lasting;
// Where the library is mapped.
char *library_start, *library_end;

static int refuses(void* caller) {
  if ((char*)caller < library_start || (char*)caller >= library_end) return 0;
  return --countdown == 0 || (lasting && countdown < 0);
}
#define REFUSES refuses(__builtin_return_address(0))
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

void* malloc(size_t size) { return REFUSES ? NULL : __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return REFUSES ? NULL : __libc_calloc(count, size); }

void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  return REFUSES ? MAP_FAILED : NEXT(mmap)(address, size, protection, flags, file, offset);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*), void* argument) {
  return REFUSES ? EAGAIN : NEXT(pthread_create)(thread, attributes, start, argument);
}
