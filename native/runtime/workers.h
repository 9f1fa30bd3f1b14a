// Threads that share the tasks of one stage.
#pragma once
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <sys/types.h>

namespace ulna {

inline constexpr int kMaxThreads = 64;

// Hands out runs of neighbouring tasks. Each thread starts with an equal range and takes from its front; a thread that
// has finished takes over the far half of another's. So slow or absent threads only do less.
class Tasks {
 public:
  void reset(uint32_t count, int threads);
  // At most `most` tasks, which do not cross a multiple of `period`. False when none are left.
  bool take(int thread, uint32_t most, uint32_t period, uint32_t* first, uint32_t* count);

 private:
  bool steal(int thread);

  // Each thread's range has a cache line of its own, with all else that the thread needs to read.
  struct {
    char gap[112];
    uint64_t range, threads;
  } slots_[kMaxThreads];
};

// How many of `left` tasks to take, so that no more than `most` go at once and no small rest remains.
inline uint32_t even_share(uint32_t left, uint32_t most) {
  if (left <= most) return left;
  const uint32_t rounds = (left + most - 1) / most;
  return (left + rounds - 1) / rounds;
}

// All zero is a pool without threads.
class Workers {
 public:
  using Job = void(void* work, int thread);

  ~Workers() { resize(0, {}); }
  // Fewer may result, if the system refuses threads. Also replaces those that a fork left behind.
  // New workers keep to `cores`, unless that is empty. The caller is the host's thread, and is never moved.
  void resize(int count, const cpu_set_t& cores);
  int count() const { return count_; }
  // Runs the job as thread 0, and on each worker that turns up before it is done.
  void run(Job* job, void* work);
  // Wakes sleeping workers ahead of a job.
  void rouse();

 private:
  struct Worker {
    Workers* pool;
    pthread_t handle;
  };
  void serve(int thread);
  uint32_t await(uint32_t seen);
  void await_workers();

  uint32_t state_;  // The job's number, whether it is open or the caller sleeps, and how many workers are in it.
  uint32_t sleepers_, alarm_;
  bool stopping_;
  Job* job_;
  void* work_;
  int wanted_, count_, callers_core_;
  pid_t process_;
  cpu_set_t cores_;
  Worker workers_[kMaxThreads];
};

uint64_t nanoseconds_now();

}  // namespace ulna
