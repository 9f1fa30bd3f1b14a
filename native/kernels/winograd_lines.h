// Winograd's transforms along one line of a tile. The points are 0, 1, -1 and infinity, or for the larger tile 0,
// infinity, and a near and a far pair on either side of zero.
#pragma once
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

// The pairs are 1 and 2, since integers need whole numbers.
template <class V>
struct Lines {
  ULNA_INLINE void spread(const V (&d)[4], V (&out)[4]) const {
    out[0] = d[0] - d[2], out[1] = d[1] + d[2], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
  }

  ULNA_INLINE void spread(const V (&d)[6], V (&out)[6]) const {
    const V even = plus(d[4], -4, d[2]), odd = plus(d[3], -4, d[1]), far_even = d[4] - d[2], far_odd = d[3] - d[1];
    out[0] = plus(far_even, -4, d[2] - d[0]);
    out[1] = even + odd, out[2] = even - odd;
    out[3] = plus(far_even, 2, far_odd), out[4] = plus(far_even, -2, far_odd);
    out[5] = plus(d[5] - d[3], -4, far_odd);
  }

  ULNA_INLINE void gather(const V (&m)[4], V (&out)[2]) const {
    out[0] = m[0] + m[1] + m[2], out[1] = m[1] - m[2] + m[3];
  }

  // The last point's factor is applied here, as in the filters it would overflow 16 bits.
  ULNA_INLINE void gather(const V (&m)[6], V (&out)[4]) const {
    const V even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + even + far_even;
    out[1] = plus(odd, 2, far_odd), out[2] = plus(even, 4, far_even), out[3] = plus(plus(odd, 8, far_odd), 4, m[5]);
  }

  // The output whose row and column in the tile sum to kDistance, from what gathering both ways leaves.
  template <int kTile, int kDistance>
  ULNA_INLINE auto output(V gathered, V start) const {
    if constexpr (kSame<V, Words>) {
      constexpr uint32_t kInverseOfNine = 0x38e38e39;
      const Ints sum = kTile == 2 ? as<Ints>(gathered) >> 2 : as<Ints>(gathered * kInverseOfNine) >> 6;
      return to_floats(as<Ints>(as<Words>(sum) + start));
    } else {
      return gathered + start;
    }
  }

  static ULNA_INLINE V plus(V a, float factor, V b) { return multiply_add(splat<V>(factor), b, a); }
};

template <int kTile, class V>
struct LinesFor : Lines<V> {};

#if ULNA_HAS_HALF_ARITHMETIC
// Halves need other pairs, which have a third of the rounding error. A multiply-add overwrites its addend, so each
// addend here is a value's last use, and the factors share registers. The filters make up for the scales that result.
template <>
struct LinesFor<4, HalfFloats> {
  using V = HalfFloats;
  using Half = _Float16;
  static constexpr Half kA = 0.65625, kB = 1.5, kRatio = kA / kB;
  static constexpr float kA2 = float{kA} * kA, kB2 = kB * kB;
  const V squares = hidden({Half(-kA2), Half(-kB2), Half(-1 / kA2), Half(1 / (kA2 - kB2)), Half(1 / (kA2 * kB2))});
  const V pairs = hidden({1 / kA, -kA / 2, 1 / kB, -kB / 2});
  const V ratios = hidden({kRatio, kRatio * kRatio, kRatio * kRatio * kRatio});
  const V powers =
      hidden({1, kB, Half(kB2), Half(kB2 * kB), Half(kB2 * kB2), Half(kB2 * kB2 * kB), Half(kB2 * kB2 * kB2)});

  ULNA_INLINE void spread(const V (&d)[6], V (&out)[6]) const {
    const V far_even = multiply_add_lane<0>(d[4], squares, d[2]);
    const V first = multiply_add_lane<2>(d[0], squares, d[2]), last = multiply_add_lane<0>(d[5], squares, d[3]);
    const V far_odd = multiply_add_lane<0>(d[3], squares, d[1]);
    const V even = multiply_add_lane<3>(d[2], squares, far_even), odd = multiply_add_lane<3>(d[1], squares, far_odd);
    out[0] = multiply_add_lane<4>(first, squares, far_even), out[5] = multiply_add_lane<1>(last, squares, far_odd);
    out[1] = multiply_add_lane<0>(odd, pairs, even), out[3] = multiply_add_lane<2>(far_odd, pairs, far_even);
    out[2] = multiply_add_lane<1>(even, pairs, out[1]), out[4] = multiply_add_lane<3>(far_even, pairs, out[3]);
  }

  // Output i is left divided by the far point to the power of i.
  ULNA_INLINE void gather(const V (&m)[6], V (&out)[4]) const {
    const V even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + even + far_even, out[3] = multiply_add_lane<2>(m[5] + far_odd, ratios, odd);
    out[1] = multiply_add_lane<0>(far_odd, ratios, odd), out[2] = multiply_add_lane<1>(far_even, ratios, even);
  }

  template <int, int kDistance>
  ULNA_INLINE V output(V gathered, const V& start) const {
    return multiply_add_lane<kDistance>(load_afresh<V>(&start), powers, gathered);
  }

  static ULNA_INLINE V hidden(V factors) {
    __asm__("" : "+x"(factors));
    return factors;
  }
};
#endif

}  // namespace ulna::ULNA_TIER
