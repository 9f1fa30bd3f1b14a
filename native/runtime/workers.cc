#include "native/runtime/workers.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

namespace ulna {
namespace {

constexpr uint32_t kInside = 0xff, kOpen = 0x100, kNextJob = 0x200;
// Long enough to bridge the gaps within a run and between runs in a loop; a wake-up costs tens of microseconds.
constexpr uint64_t kSpinNanoseconds = 500'000;
constexpr int kSpinsPerYield = 256;

// Yields now and then, since the thread waited for may need this very core.
bool pause_or_yield(int spins) {
  if (spins % kSpinsPerYield == 0) return sched_yield(), true;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
  return false;
}

uint64_t range_of(uint32_t first, uint32_t end) { return uint64_t{end} << 32 | first; }

template <class T>
T read(const T& shared) {
  return __atomic_load_n(&shared, __ATOMIC_SEQ_CST);
}

template <class T>
bool replace(T& shared, T expected, T value) {
  return __atomic_compare_exchange_n(&shared, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

}  // namespace

uint64_t nanoseconds_now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return uint64_t{1'000'000'000} * now.tv_sec + now.tv_nsec;
}

void Tasks::reset(uint32_t count, int threads) {
  threads_ = threads;
  const auto start = [&](uint64_t i) { return static_cast<uint32_t>((count * i + threads - 1) / threads); };
  for (int i = 0; i < threads; i++) slots_[i].range = range_of(start(i), start(i + 1));
}

bool Tasks::take(int thread, uint32_t most, uint32_t period, uint32_t* first, uint32_t* count) {
  for (uint64_t& own = slots_[thread].range;;) {
    const uint64_t range = read(own);
    const uint32_t begin = static_cast<uint32_t>(range), end = range >> 32;
    if (begin == end) {
      if (!steal(thread)) return false;
      continue;
    }
    const uint32_t in_period = period - begin % period;
    *first = begin, *count = even_share(end - begin < in_period ? end - begin : in_period, most);
    if (replace(own, range, range + *count)) return true;
  }
}

bool Tasks::steal(int thread) {
  for (int i = 1; i < threads_;) {
    uint64_t& other = slots_[(thread + i) % threads_].range;
    const uint64_t range = read(other);
    const uint32_t begin = static_cast<uint32_t>(range), end = range >> 32, middle = begin + (end - begin) / 2;
    if (begin == end) {
      i++;
    } else if (replace(other, range, range_of(begin, middle))) {
      __atomic_store_n(&slots_[thread].range, range_of(middle, end), __ATOMIC_SEQ_CST);
      return true;
    }
  }
  return false;
}

void Workers::resize(int count) {
  if (count == 0 && wanted_ == 0) return;
  const pid_t process = getpid();
  if (process == process_ && count == wanted_) return;
  if (process == process_) {
    __atomic_store_n(&stopping_, true, __ATOMIC_SEQ_CST);
    __atomic_fetch_add(&state_, kNextJob, __ATOMIC_SEQ_CST);
    rouse();
    for (int i = 0; i < count_; i++) pthread_join(workers_[i].handle, nullptr);
  }
  state_ = sleepers_ = 0, stopping_ = false, process_ = process, wanted_ = count;

  // Signals are the host's business, so workers start with all of them blocked.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto start = [](void* argument) -> void* {
    Worker* const worker = static_cast<Worker*>(argument);
    worker->pool->serve(static_cast<int>(worker - worker->pool->workers_) + 1);
    return nullptr;
  };
  for (count_ = 0; count_ < count; count_++) {
    workers_[count_].pool = this;
    if (pthread_create(&workers_[count_].handle, nullptr, start, &workers_[count_]) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Workers::rouse() {
  if (read(sleepers_) == 0) return;
  __atomic_fetch_add(&alarm_, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &alarm_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void Workers::run(Job* job, void* work) {
  job_ = job, work_ = work;
  __atomic_fetch_add(&state_, kNextJob + kOpen, __ATOMIC_SEQ_CST);
  rouse();
  job(work, 0);
  __atomic_fetch_and(&state_, ~kOpen, __ATOMIC_SEQ_CST);
  for (int spins = 1; read(state_) & kInside; spins++) pause_or_yield(spins);
}

// Returns the state once its job is another than the one seen.
uint32_t Workers::await(uint32_t seen) {
  uint64_t deadline = 0;
  for (int spins = 1;; spins++) {
    const uint32_t state = read(state_);
    if (state / kNextJob != seen) return state;
    if (!pause_or_yield(spins)) continue;
    if (!deadline) deadline = nanoseconds_now() + kSpinNanoseconds;
    if (nanoseconds_now() < deadline) continue;
    const uint32_t alarm = read(alarm_);
    __atomic_fetch_add(&sleepers_, 1, __ATOMIC_SEQ_CST);
    if (read(state_) / kNextJob == seen) syscall(SYS_futex, &alarm_, FUTEX_WAIT_PRIVATE, alarm, nullptr, nullptr, 0);
    __atomic_fetch_sub(&sleepers_, 1, __ATOMIC_SEQ_CST);
    deadline = 0, spins = 0;
  }
}

void Workers::serve(int thread) {
  for (uint32_t seen = 0;;) {
    const uint32_t state = await(seen);
    if (read(stopping_)) return;
    if (state & kOpen) {
      if (!replace(state_, state, state + 1)) continue;
      job_(work_, thread);
      __atomic_fetch_sub(&state_, 1, __ATOMIC_SEQ_CST);
    }
    seen = state / kNextJob;
  }
}

}  // namespace ulna
