// Reductions: over a window of pixels, and over channels.
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

// How elements of one type are read and combined. Bytes are summed as int32, and compared as they are.
template <class Stored, class Result, auto kCombine>
struct Reduction {
  static constexpr int kWidth = kVectorBytes / sizeof(Result);
  using V = Vector<Result, kWidth>;

  static ULNA_INLINE V read(const char* from, ptrdiff_t count) {
    return __builtin_convertvector(load_first<Vector<Stored, kWidth>>(from, count * sizeof(Stored)), V);
  }

  template <int kVectors>
  static ULNA_INLINE void pool_vectors(char* to, const char* from, const UlnaTaps& taps, Result neutral,
                                       ptrdiff_t count) {
    V totals[kVectors];
    unroll<kVectors>([&](auto v) ULNA_LAMBDA { totals[v] = splat<V>(neutral); });
    each_tap(taps, [&](ptrdiff_t tap) ULNA_LAMBDA {
      unroll<kVectors>([&](auto v) ULNA_LAMBDA {
        totals[v] = kCombine(totals[v], read(from + tap + v * kWidth * sizeof(Stored), count));
      });
    });
    unroll<kVectors>([&](auto v) ULNA_LAMBDA { store_first(to + v * sizeof(V), totals[v], count * sizeof(Result)); });
  }

  static void over_taps(const Call& call, Result neutral) {
    const UlnaTaps taps = call.as<UlnaPool>().taps;
    const Operand output = call.operands[0], input = call.operands[1];
    const ptrdiff_t channels = call.channels;
    each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
      ptrdiff_t c = 0;
      while (c < channels) {
        const auto take = [&](auto vectors, ptrdiff_t count) ULNA_LAMBDA {
          pool_vectors<vectors>(output.at(y, x) + c * sizeof(Result), input.at(y, x) + c * sizeof(Stored), taps,
                                neutral, count);
          c += vectors * kWidth;
        };
        if (channels - c >= 4 * kWidth) {
          take(Index<4>{}, kWidth);
        } else if (channels - c >= 2 * kWidth) {
          take(Index<2>{}, kWidth);
        } else {
          take(Index<1>{}, min<ptrdiff_t>(kWidth, channels - c));
        }
      }
    });
  }

  static ULNA_INLINE Result of_row(const char* from, ptrdiff_t length, Result neutral) {
    const V nothing = splat<V>(neutral);
    V totals[4] = {nothing, nothing, nothing, nothing};
    ptrdiff_t done = 0;
    for (; done + 4 * kWidth <= length; done += 4 * kWidth) {
      unroll<4>([&](auto v) ULNA_LAMBDA {
        totals[v] = kCombine(totals[v], read(from + (done + v * kWidth) * sizeof(Stored), kWidth));
      });
    }
    V total = kCombine(kCombine(totals[0], totals[1]), kCombine(totals[2], totals[3]));
    in_vectors<kWidth>(length - done, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const V values = read(from + (done + c) * sizeof(Stored), count);
      total = kCombine(total, lane_numbers<V>() < static_cast<Result>(count) ? values : nothing);
    });
    return fold(total, kCombine);
  }

  static void over_channels(const Call& call, Result neutral) {
    const Operand output = call.operands[0], input = call.operands[1];
    const ptrdiff_t channels = call.channels;
    each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x)
                         ULNA_LAMBDA { store(output.at(y, x), of_row(input.at(y, x), channels, neutral)); });
  }
};

template <class T>
constexpr T largest() {
  if constexpr (kSame<T, float>) {
    return kInfinity;
  } else {
    return static_cast<T>(kSame<T, uint8_t> ? 255 : ~uint64_t{0} >> (65 - 8 * sizeof(T)));
  }
}

// Calls body(Reduction, its neutral element).
template <class Body>
void with_reduction(UlnaType type, int64_t reduction, Body&& body) {
  with_type(type, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (!kSame<T, Half>) {
      using Total = decltype(T{} + T{});
      constexpr T kLeast = static_cast<T>(kSame<T, uint8_t> ? 0 : -largest<T>() - 1);
      if (reduction == ULNA_REDUCE_SUM) body(Reduction<T, Total, kAdd>{}, Total{0});
      if (reduction == ULNA_REDUCE_PRODUCT) body(Reduction<T, Total, kMultiply>{}, Total{1});
      if (reduction == ULNA_REDUCE_MIN) body(Reduction<T, T, kMin>{}, largest<T>());
      if (reduction == ULNA_REDUCE_MAX) body(Reduction<T, T, kMax>{}, kLeast);
    }
  });
}

}  // namespace

UlnaStatus pool(const Call& call) {
  with_reduction(call.operands[1].type, call.as<UlnaPool>().reduction,
                 [&](auto reduction, auto neutral) { reduction.over_taps(call, neutral); });
  return ULNA_OK;
}

UlnaStatus reduce(const Call& call) {
  with_reduction(call.operands[1].type, call.as<UlnaReduce>().reduction,
                 [&](auto reduction, auto neutral) { reduction.over_channels(call, neutral); });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
