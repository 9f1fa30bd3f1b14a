#include "native/runtime/workers.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "native/runtime/cores.h"

namespace ulna {
namespace {

constexpr uint32_t kInside = 0xff, kOpen = 0x100, kCallerSleeps = 0x200, kNextJob = 0x400;
// Long enough to bridge the gaps within a run and between runs in a loop; a wake-up costs tens of microseconds.
constexpr uint64_t kSpinNanoseconds = 500'000;
constexpr int kSpinsPerLook = 256;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

void sleep_while(uint32_t& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake(uint32_t& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0); }

// The system often starts or wakes a thread on its waker's core, and leaves the two to take turns there for long.
void leave_core(int core) {
  if (core < 0 || sched_getcpu() != core) return;
  const cpu_set_t allowed = allowed_cores();
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

// Tells a thread that waits in a loop when to stop spinning.
class Patience {
 public:
  bool lasts() {
    if (++spins_ % kSpinsPerLook) return relax(), true;
    const uint64_t now = nanoseconds_now();
    if (!deadline_) deadline_ = now + kSpinNanoseconds;
    if (yields_) sched_yield();
    return now < deadline_;
  }
  explicit Patience(bool yields) : yields_(yields) {}

 private:
  const bool yields_;
  uint32_t spins_ = 0;
  uint64_t deadline_ = 0;
};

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
  const auto start = [&](uint64_t i) { return static_cast<uint32_t>((count * i + threads - 1) / threads); };
  for (int i = 0; i < threads; i++) slots_[i].range = range_of(start(i), start(i + 1)), slots_[i].threads = threads;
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
  const int threads = slots_[thread].threads;
  for (int i = 1; i < threads;) {
    uint64_t& other = slots_[(thread + i) % threads].range;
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

void Workers::resize(int count, const cpu_set_t& cores) {
  if (count == 0 && wanted_ == 0) return;
  const pid_t process = getpid();
  if (process == process_ && count == wanted_) return;
  if (process == process_) {
    __atomic_store_n(&stopping_, true, __ATOMIC_SEQ_CST);
    __atomic_fetch_add(&state_, kNextJob, __ATOMIC_SEQ_CST);
    rouse();
    for (int i = 0; i < count_; i++) pthread_join(workers_[i].handle, nullptr);
  }
  state_ = sleepers_ = 0, stopping_ = false, process_ = process, wanted_ = count, cores_ = cores;
  callers_core_ = sched_getcpu();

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
  __atomic_store_n(&callers_core_, sched_getcpu(), __ATOMIC_SEQ_CST);
  __atomic_fetch_add(&alarm_, 1, __ATOMIC_SEQ_CST);
  wake(alarm_);
}

void Workers::run(Job* job, void* work) {
  job_ = job, work_ = work;
  __atomic_fetch_add(&state_, kNextJob + kOpen, __ATOMIC_SEQ_CST);
  rouse();
  job(work, 0);
  if (__atomic_fetch_and(&state_, ~kOpen, __ATOMIC_SEQ_CST) & kInside) await_workers();
}

// A worker that takes this long has lost its core, and may have this one. Yielding would give it to a stranger.
void Workers::await_workers() {
  for (Patience patience(false); patience.lasts();) {
    if (!(read(state_) & kInside)) return;
  }
  for (uint32_t state; (state = __atomic_or_fetch(&state_, kCallerSleeps, __ATOMIC_SEQ_CST)) & kInside;) {
    sleep_while(state_, state);
  }
  __atomic_fetch_and(&state_, ~kCallerSleeps, __ATOMIC_SEQ_CST);
}

// Returns the state once its job is another than the one seen. Yields now and then, since the caller may need this
// core.
uint32_t Workers::await(uint32_t seen) {
  while (true) {
    for (Patience patience(true); patience.lasts();) {
      if (const uint32_t state = read(state_); state / kNextJob != seen) return state;
    }
    const uint32_t alarm = read(alarm_);
    __atomic_fetch_add(&sleepers_, 1, __ATOMIC_SEQ_CST);
    if (read(state_) / kNextJob == seen) sleep_while(alarm_, alarm);
    __atomic_fetch_sub(&sleepers_, 1, __ATOMIC_SEQ_CST);
    leave_core(read(callers_core_));
  }
}

void Workers::serve(int thread) {
  if (CPU_COUNT(&cores_)) sched_setaffinity(0, sizeof cores_, &cores_);
  leave_core(read(callers_core_));
  for (uint32_t seen = 0;;) {
    const uint32_t state = await(seen);
    if (read(stopping_)) return;
    if (state & kOpen) {
      if (!replace(state_, state, state + 1)) continue;
      job_(work_, thread);
      const uint32_t left = __atomic_sub_fetch(&state_, 1, __ATOMIC_SEQ_CST);
      if ((left & (kCallerSleeps | kInside)) == kCallerSleeps) wake(state_);
    }
    seen = state / kNextJob;
  }
}

}  // namespace ulna
