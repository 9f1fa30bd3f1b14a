// AVX-512 with VNNI and VBMI. Its dot product takes unsigned inputs and signed weights.
#pragma once
#include <immintrin.h>

#include "native/isa/generic.h"

#define ULNA_HAS_HALF_WEIGHTS 1
#define ULNA_HAS_MASKS 1
#define ULNA_HAS_PAIRS 1
#define ULNA_DOT_DEPTH 4

namespace ulna::ULNA_TIER {

inline constexpr TierShape kShape = {{10, 10, 8, 6}, {10, 10, 8, 6}};
using DotByte = uint8_t;

ULNA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
ULNA_INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
ULNA_INLINE Floats round_even(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC); }
ULNA_INLINE Floats round_down(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC); }
ULNA_INLINE Ints round_to_int(Floats x) { return as<Ints>(_mm512_cvtps_epi32(x)); }
ULNA_INLINE Floats scale_by_power(Floats x, Floats n) { return _mm512_scalef_ps(x, n); }
ULNA_INLINE Floats scale_by_any_power(Floats x, Floats n) { return _mm512_scalef_ps(x, n); }
ULNA_INLINE Shorts multiply_high(Shorts a, Shorts b) {
  return as<Shorts>(_mm512_mulhrs_epi16(as<__m512i>(a), as<__m512i>(b)));
}
ULNA_INLINE Floats from_half(Halves x) { return _mm512_cvtph_ps(as<__m256i>(x)); }
ULNA_INLINE Halves to_half(Floats x) { return as<Halves>(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

ULNA_INLINE SplitFloat split_float(Floats x) {
  // Zero and infinity have a mantissa of one, and a negative number has NaN.
  const Floats mantissa = _mm512_getmant_ps(x, _MM_MANT_NORM_p75_1p5, static_cast<_MM_MANTISSA_SIGN_ENUM>(3));
  return {mantissa, _mm512_getexp_ps(x) - _mm512_getexp_ps(mantissa)};
}

ULNA_INLINE Floats inverse_root(Floats x) {
  const Floats estimate = _mm512_rsqrt14_ps(x);
  const Floats refined = estimate * multiply_add(x * estimate, -0.5f * estimate, splat<Floats>(1.5f));
  // Refining makes NaN of zero and infinity, for which the estimate is exact.
  return refined == refined ? refined : estimate;
}

ULNA_INLINE Ints dot(Ints sum, Ints input, Ints weights) {
  return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(input), as<__m512i>(weights)));
}

ULNA_INLINE Ints dot_pairs(Ints sum, Ints input, Ints weights) {
  return as<Ints>(_mm512_dpwssd_epi32(as<__m512i>(sum), as<__m512i>(input), as<__m512i>(weights)));
}

// Byte instructions stay within 128 bits. This transposes the 4 by 4 words, which makes up for that.
ULNA_INLINE __m512i across_lanes(__m512i x) {
  return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x);
}

template <class Byte>
ULNA_INLINE Bytes narrow(Tag<Byte>, Ints a, Ints b, Ints c, Ints d) {
  const __m512i ab = _mm512_packs_epi32(as<__m512i>(a), as<__m512i>(b));
  const __m512i cd = _mm512_packs_epi32(as<__m512i>(c), as<__m512i>(d));
  return as<Bytes>(across_lanes(kSame<Byte, int8_t> ? _mm512_packs_epi16(ab, cd) : _mm512_packus_epi16(ab, cd)));
}

// Lane i of the results, taken in order, holds byte i of a, b, c and d.
ULNA_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints* out) {
  const __m512i w = across_lanes(as<__m512i>(a)), x = across_lanes(as<__m512i>(b));
  const __m512i y = across_lanes(as<__m512i>(c)), z = across_lanes(as<__m512i>(d));
  const __m512i low[] = {_mm512_unpacklo_epi8(w, x), _mm512_unpacklo_epi8(y, z)};
  const __m512i high[] = {_mm512_unpackhi_epi8(w, x), _mm512_unpackhi_epi8(y, z)};
  out[0] = as<Ints>(_mm512_unpacklo_epi16(low[0], low[1]));
  out[1] = as<Ints>(_mm512_unpackhi_epi16(low[0], low[1]));
  out[2] = as<Ints>(_mm512_unpacklo_epi16(high[0], high[1]));
  out[3] = as<Ints>(_mm512_unpackhi_epi16(high[0], high[1]));
}

ULNA_INLINE uint64_t first_bits(size_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

template <class V>
  requires(sizeof(V) >= 16 && sizeof(V) <= 64)
ULNA_INLINE V load_first(Tag<V>, const void* from, size_t size) {
  if constexpr (sizeof(V) == 64) return as<V>(_mm512_maskz_loadu_epi8(first_bits(size), from));
  if constexpr (sizeof(V) == 32) return as<V>(_mm256_maskz_loadu_epi8(static_cast<__mmask32>(first_bits(size)), from));
  if constexpr (sizeof(V) == 16) return as<V>(_mm_maskz_loadu_epi8(static_cast<__mmask16>(first_bits(size)), from));
}

template <class V>
  requires(sizeof(V) >= 16 && sizeof(V) <= 64)
ULNA_INLINE void store_first(void* to, V value, size_t size) {
  const uint64_t mask = first_bits(size);
  if constexpr (sizeof(V) == 64) _mm512_mask_storeu_epi8(to, mask, as<__m512i>(value));
  if constexpr (sizeof(V) == 32) _mm256_mask_storeu_epi8(to, static_cast<__mmask32>(mask), as<__m256i>(value));
  if constexpr (sizeof(V) == 16) _mm_mask_storeu_epi8(to, static_cast<__mmask16>(mask), as<__m128i>(value));
}

struct Table {
  __m512i quarters[4];
  explicit Table(const void* table) { __builtin_memcpy(quarters, table, sizeof quarters); }
  // Up to one vector of bytes.
  ULNA_INLINE void apply(char* to, const char* from, size_t size) const {
    const __m512i keys = as<__m512i>(load_first(Tag<Bytes>{}, from, size));
    const __m512i low = _mm512_permutex2var_epi8(quarters[0], keys, quarters[1]);
    const __m512i high = _mm512_permutex2var_epi8(quarters[2], keys, quarters[3]);
    store_first(to, as<Bytes>(_mm512_mask_blend_epi8(_mm512_movepi8_mask(keys), low, high)), size);
  }
};

}  // namespace ulna::ULNA_TIER
