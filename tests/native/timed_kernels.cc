#include "tests/native/timed_kernels.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#include "native/runtime/tiers.h"

namespace {

constexpr int kMicroseconds = 20'000;
sigjmp_buf way_out;
volatile sig_atomic_t in_kernel, late;
const ulna::Tier* real_tier;

// Kernels hold no state and allocate nothing, so one can be left at any point.
void Expire(int) {
  late = true;
  if (in_kernel) in_kernel = false, siglongjmp(way_out, 1);
}

UlnaStatus TimedKernel(const ulna::Call& call) {
  if (sigsetjmp(way_out, 0)) return ULNA_BAD_PROGRAM;
  in_kernel = true;
  const UlnaStatus status = late ? ULNA_BAD_PROGRAM : real_tier->kernels[call.step->kernel](call);
  in_kernel = false;
  return status;
}

}  // namespace

void StartKernelClock() {
  struct sigaction action = {};
  action.sa_handler = Expire, action.sa_flags = SA_NODEFER | SA_RESTART;
  sigaction(SIGVTALRM, &action, nullptr);
  const itimerval once = {.it_value = {.tv_usec = kMicroseconds}};
  setitimer(ITIMER_VIRTUAL, &once, nullptr);
  late = false;
}

// A report takes longer than a kernel may, and must not be cut short.
extern "C" void __asan_on_error() { in_kernel = false; }
extern "C" void __ubsan_on_report() { in_kernel = false; }

// The linker puts the second in the place of find_tier.
const ulna::Tier* FindRealTier(int64_t) __asm__("__real__ZN4ulna9find_tierEl");
const ulna::Tier* FindTimedTier(int64_t) __asm__("__wrap__ZN4ulna9find_tierEl");

const ulna::Tier* FindTimedTier(int64_t tier) {
  static ulna::Tier timed;
  if (!(real_tier = FindRealTier(tier))) return nullptr;
  timed = *real_tier;
  for (ulna::Kernel*& kernel : timed.kernels) kernel = TimedKernel;
  return &timed;
}
