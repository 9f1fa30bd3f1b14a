// The terms for each pixel that let a convolution on bytes allow for zero points that its weights cannot absorb.
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

// Sums each pixel's window. The weights' zero point multiplies that sum.
UlnaStatus window_sums([[maybe_unused]] const Call& call) {
#if ULNA_DOT_DEPTH == 4
  const UlnaWindowSums p = call.as<UlnaWindowSums>();
  const Operand terms = call.operands[0], input = call.operands[1];
  const ptrdiff_t run = call.channels;
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    Ints sum = {};
    each_tap(p.taps, [&](ptrdiff_t tap) ULNA_LAMBDA {
      in_vectors<kVectorBytes>(run, [&](ptrdiff_t k, ptrdiff_t count) ULNA_LAMBDA {
        sum = dot(sum, load_first<Ints>(input.at(y, x) + tap + k, count), splat<Ints>(0x01010101));
      });
    });
    store(terms.at(y, x), fold(as<Words>(sum), kAdd) * static_cast<uint32_t>(p.multiplier));
  });
#endif
  return ULNA_OK;
}

namespace {

struct RowQuantization {
  float scale, inverse;
  int32_t zero;
};

// TFLite's choice for dynamic-range operators, in the precision that it uses: another rounding would move whole steps.
RowQuantization choose(float low, float high, bool asymmetric) {
  if (low == high) return {1, 1, 0};
  if (!asymmetric) return {max(-low, high) / 127, 127 / max(-low, high), 0};
  const double scale = (static_cast<double>(high) - low) / 255;
  const double zero = 128 - low / scale < 127 + high / scale ? -128 - low / scale : 127 - high / scale;
  const double bounded = zero > -128 ? min(zero, 127.0) : -128;
  const float rounded_scale = static_cast<float>(scale);
  return {rounded_scale, static_cast<float>(1.0 / rounded_scale),
          static_cast<int32_t>(bounded + (zero < 0 ? -0.5 : 0.5))};
}

}  // namespace

// Gives each pixel its own 8-bit range. Outputs wider than a byte have the zero point taken off.
UlnaStatus quantize_rows(const Call& call) {
  const bool asymmetric = call.as<UlnaQuantizeRows>().asymmetric;
  const Operand output = call.operands[0], input = call.operands[1], terms = call.operands[2];
  const ptrdiff_t channels = call.channels;
  float lows[kPixelsInFlight], highs[kPixelsInFlight];
  RowQuantization chosen[kPixelsInFlight];
  const auto measure = [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    const char* const from = input.at(y, x);
    Floats low = {}, high = {};
    ptrdiff_t done = 0;
    for (; done + 4 * kLanes <= channels; done += 4 * kLanes) {
      const auto part = [&](int n) ULNA_LAMBDA { return load<Floats>(from + 4 * (done + n * kLanes)); };
      low = min(min(min(part(0), part(1)), min(part(2), part(3))), low);
      high = max(max(max(part(0), part(1)), max(part(2), part(3))), high);
    }
    in_vectors(channels - done, [&](ptrdiff_t k, ptrdiff_t count) ULNA_LAMBDA {
      const Floats values = load_as<float, float>(from + 4 * (done + k), count);
      low = min(values, low), high = max(values, high);
    });
    lows[i] = fold(low, kMin), highs[i] = fold(high, kMax);
  };
  const auto decide = [&](int i, ptrdiff_t, ptrdiff_t)
                          ULNA_LAMBDA { chosen[i] = choose(lows[i], highs[i], asymmetric); };
  const auto convert = [&](int i, ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    const RowQuantization q = chosen[i];
    const int32_t shift = output.type == ULNA_TYPE_INT8 ? 0 : output.type == ULNA_TYPE_UINT8 ? 128 : -q.zero;
    store(terms.at(y, x), static_cast<float>(-(q.zero + shift)));
    store(terms.at(y, x) + 4, q.scale);
    const char* const from = input.at(y, x);
    char* const to = output.at(y, x);
    // Setting the last bit makes ties round away from zero.
    const auto steps = [&](ptrdiff_t k, ptrdiff_t count) ULNA_LAMBDA {
      const Floats exact =
          load_as<float, float>(from + 4 * k, max<ptrdiff_t>(count, 0)) * q.inverse + static_cast<float>(q.zero);
      return as<Floats>(as<Words>(exact) | 1u);
    };
    if (kTypeBytes[output.type] == 1) {
      const Bytes flip = splat<Bytes>(shift);
      return in_vectors<kVectorBytes>(channels, [&](ptrdiff_t k, ptrdiff_t count) ULNA_LAMBDA {
        const auto part = [&](int n) ULNA_LAMBDA { return steps(k + n * kLanes, count - n * kLanes); };
        store_first(to + k, narrow_small(part(0), part(1), part(2), part(3)) ^ flip, count);
      });
    }
    in_vectors(channels, [&](ptrdiff_t k, ptrdiff_t count) ULNA_LAMBDA {
      const Ints whole = clamp(round_to_int(steps(k, count)), splat<Ints>(-128), splat<Ints>(127)) + shift;
      if (output.type == ULNA_TYPE_FLOAT32) return store_first(to + 4 * k, to_floats(whole), 4 * count);
      store_first(to + 2 * k, __builtin_convertvector(whole, Vector<int16_t>), 2 * count);
    });
  };
  in_passes(call, measure, decide, convert);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
