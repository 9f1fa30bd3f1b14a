// The floating-point mode that makes all threads agree.
#pragma once
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ulna {

// Round to nearest, no traps, and subnormal numbers flushed to zero, as the interpreter flushes them.
#if defined(__x86_64__)
inline constexpr uint64_t kOurMode = 0x9fc0, kStatusBits = 0x3f;
inline uint64_t get_mode() { return _mm_getcsr(); }
inline void set_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
inline constexpr uint64_t kOurMode = 1 << 24, kStatusBits = 0;
inline uint64_t get_mode() {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#elif defined(__ARM_FP)
inline constexpr uint64_t kOurMode = 1 << 24, kStatusBits = 0xf800009f;
inline uint64_t get_mode() { return __builtin_arm_get_fpscr(); }
inline void set_mode(uint64_t mode) { __builtin_arm_set_fpscr(static_cast<uint32_t>(mode)); }
#else
inline constexpr uint64_t kOurMode = 0, kStatusBits = 0;
inline uint64_t get_mode() { return 0; }
inline void set_mode(uint64_t) {}
#endif

// Sets our mode, and puts the host's back.
class FloatMode {
 public:
  // Even reading the mode takes a while.
  explicit FloatMode(bool matters = true) : saved_(matters ? get_mode() : kOurMode) {
    if (differs()) change(kOurMode);
  }
  ~FloatMode() {
    if (differs()) change(saved_);
  }

 private:
  // Even an instruction that is jumped over can stall a run, where it sets the mode.
  __attribute__((cold, noinline)) static void change(uint64_t mode) { set_mode(mode); }
  bool differs() const { return __builtin_expect((saved_ & ~kStatusBits) != kOurMode, false); }

  const uint64_t saved_;
};

}  // namespace ulna
