// How a tile of sums starts, and how it becomes outputs. A tile is kHeight pixels by kWidth vectors of channels.
#pragma once
#include "native/kernels/arithmetic.h"

namespace ulna::ULNA_TIER {

// One word of flags stays in a register, and one test passes over all that a layer does not need.
struct Finish {
  enum : uint32_t {
    kScaled = 1,
    kSloped = 2,
    kFloored = 4,
    kCapped = 8,
    kRounded = 16,
    kOffsetSums = 32,
    kToBytes = 64,
    kToOtherBytes = 128,
    kToSums = 256,
    kResidual = 512,
    kRowTerms = 1024,
  };
  uint32_t flags;
  float low, high;

  ULNA_INLINE bool any(uint32_t wanted) const { return flags & wanted; }
  ULNA_INLINE bool rarely(uint32_t wanted) const { return __builtin_expect(any(wanted), false); }
};

ULNA_INLINE Finish finish_of(const UlnaConvolve& p, UlnaType output) {
  const float low = float_of(p.low), high = float_of(p.high);
  const bool bytes = kTypeBytes[output] == 1, other = bytes && (output == ULNA_TYPE_INT8) != kSame<DotByte, int8_t>;
  const auto flag = [](bool set, uint32_t bit) ULNA_LAMBDA { return set ? bit : 0; };
  return {flag(p.scaled, Finish::kScaled) | flag(p.sloped, Finish::kSloped) | flag(p.rounded, Finish::kRounded) |
              flag(low > -__builtin_inff(), Finish::kFloored) | flag(high < __builtin_inff(), Finish::kCapped) |
              flag(p.offset_sums, Finish::kOffsetSums) | flag(bytes, Finish::kToBytes) |
              flag(other, Finish::kToOtherBytes) | flag(output == ULNA_TYPE_INT32, Finish::kToSums),
          low, high};
}

template <int kHeight, int kWidth, class Body>
ULNA_INLINE void over_tile(Body&& body) {
  unroll<kHeight>([&](auto m) ULNA_LAMBDA { unroll<kWidth>([&](auto v) ULNA_LAMBDA { body(m, v); }); });
}

template <int kWidth>
ULNA_INLINE const char* header_place(const char* panel, UlnaPanelRow row, int vector) {
  return panel + (row * kWidth + vector) * kVectorBytes;
}

template <class V, int kWidth>
ULNA_INLINE V header_row(const char* panel, UlnaPanelRow row, int vector) {
  return load<V>(header_place<kWidth>(panel, row, vector));
}

// One row in kShared is loaded, and the others are copies, which shares the work between the load and vector units.
template <int kShared, class Sum, int kHeight, int kWidth>
ULNA_INLINE void start_tile(Sum (&sums)[kHeight][kWidth], const char* panel) {
  over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
    const char* const start = header_place<kWidth>(panel, ULNA_PANEL_START, v);
    sums[m][v] = m % kShared ? sums[m - m % kShared][v] : load_afresh<Sum>(start);
  });
}

template <class V>
ULNA_INLINE V sloped(V x, V slope) {
  x = x < 0 ? x * slope : x;
#if ULNA_MULTIPLIES_BY_LANE
  // The compiler would start on a whole tile at once, and run out of registers.
  __asm__ volatile("" : "+w"(x));
#endif
  return x;
}

#if ULNA_HAS_HALF_ARITHMETIC
// Two operations for three. Rounding the factor moves a result by no more than a half's last bit of x.
ULNA_INLINE HalfFloats sloped(HalfFloats x, HalfFloats slope) {
  return multiply_add(min(HalfFloats{}, x), slope - splat<HalfFloats>(1), x);
}
#endif

template <class V, int kHeight, int kWidth>
ULNA_INLINE void clamp_tile(V (&tile)[kHeight][kWidth], const Finish& finish) {
  if (finish.any(Finish::kFloored)) {
    const V low = splat<V>(finish.low);
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { tile[m][v] = max(low, tile[m][v]); });
  }
  if (finish.any(Finish::kCapped)) {
    const V high = splat<V>(finish.high);
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { tile[m][v] = min(high, tile[m][v]); });
  }
}

// Writes the first `size` bytes of each of kHeight rows. Without masked stores, a loop keeps the rare case small.
template <int kHeight, class Row, class Pixel>
ULNA_INLINE void store_rows(Row&& row, size_t size, Pixel&& pixel) {
  using V = decltype(row(Index<0>{}));
  if (__builtin_expect(size >= sizeof(V), true)) {
    return unroll<kHeight>([&](auto m) ULNA_LAMBDA { store(pixel(m), row(m)); });
  }
  if constexpr (ULNA_HAS_MASKS) {
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { store_first(pixel(m), row(m), size); });
  } else if (size == sizeof(V) / 2) {
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { store(pixel(m), slice<0, kChannelsOf<V> / 2>(row(m))); });
  } else if (kHeight > 8 && size == sizeof(V) / 4) {
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { store(pixel(m), slice<0, kChannelsOf<V> / 4>(row(m))); });
  } else {
    V rows[kHeight];
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { rows[m] = row(m); });
#pragma GCC unroll 1
    for (int m = 0; m < kHeight; m++) copy_few<sizeof(V) / 2>(pixel(m), reinterpret_cast<const char*>(rows + m), size);
  }
}

// `pixel(m)` is where row m of the tile goes, and `last` counts the channels of its last vector.
template <class V, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_tile(V (&tile)[kHeight][kWidth], ptrdiff_t last, Pixel&& pixel) {
  char* rows[kHeight];
  unroll<kHeight>([&](auto m) ULNA_LAMBDA { rows[m] = pixel(m); });
  const auto store_first_vectors = [&](auto count) ULNA_LAMBDA {
    over_tile<kHeight, count>([&](auto m, auto v) ULNA_LAMBDA { store(rows[m] + v * kVectorBytes, tile[m][v]); });
  };
  if (__builtin_expect(last == kChannelsOf<V>, true)) return store_first_vectors(Index<kWidth>{});
  store_first_vectors(Index<kWidth - 1>{});
  store_rows<kHeight>([&](auto m) ULNA_LAMBDA { return tile[m][kWidth - 1]; }, last * sizeof(V{}[0]),
                      [&](int m) ULNA_LAMBDA { return pixel(m) + (kWidth - 1) * kVectorBytes; });
}

template <class V, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_reals(V (&tile)[kHeight][kWidth], const Finish& finish, const char* panel, ptrdiff_t last,
                             Pixel&& pixel) {
  // A ReLU is common enough for its own way, on which clamping and storing overlap.
  const uint32_t wanted = finish.flags & (Finish::kSloped | Finish::kRounded | Finish::kFloored);
  if (kHeight > 1 && wanted == Finish::kFloored && last == kChannelsOf<V>) {
    const V low = splat<V>(finish.low), high = splat<V>(finish.high);
    const auto store_each = [&](auto&& bounded) ULNA_LAMBDA {
      unroll<kHeight>([&](auto m) ULNA_LAMBDA {
        char* const to = pixel(m);
        unroll<kWidth>([&](auto v) ULNA_LAMBDA { store(to + v * kVectorBytes, bounded(max(low, tile[m][v]))); });
      });
    };
    if (finish.any(Finish::kCapped)) return store_each([&](V x) ULNA_LAMBDA { return min(high, x); });
    return store_each([](V x) ULNA_LAMBDA { return x; });
  }
  if (finish.rarely(Finish::kSloped)) {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
      tile[m][v] = sloped(tile[m][v], header_row<V, kWidth>(panel, ULNA_PANEL_EXTRA, v));
    });
  }
  clamp_tile(tile, finish);
  if constexpr (kSame<V, Floats>) {
    if (finish.rarely(Finish::kRounded)) {
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { tile[m][v] = round_even(tile[m][v]); });
    }
  }
  store_tile(tile, last, pixel);
}

// Four vectors of a tile narrow to one of bytes, which holds one, two or four pixels. `channels` counts a pixel's.
template <class Sum, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_bytes(Sum (&sums)[kHeight][kWidth], const Finish& finish, const char* panel, ptrdiff_t channels,
                             Pixel&& pixel) {
  constexpr int kSlots = kWidth == 3 ? 4 : kWidth, kPixels = 4 / kSlots, kGroups = (kHeight + kPixels - 1) / kPixels;
  Floats factors[kWidth];
  Bytes groups[kGroups];
  const auto scaled = [&](int m, int v) ULNA_LAMBDA {
    const Floats shift = load_afresh<Floats>(header_place<kWidth>(panel, ULNA_PANEL_EXTRA, v));
    return multiply_add(as<Floats>(sums[m][v]), factors[v], shift);
  };
  const auto narrow_group = [&](auto g, auto&& steps) ULNA_LAMBDA {
    Floats parts[4];
    unroll<4>([&](auto i) ULNA_LAMBDA {
      constexpr int kRow = g * kPixels + i / kSlots;
      if constexpr (kRow < kHeight && i % kSlots < kWidth) {
        parts[i] = steps(kRow, i % kSlots);
      } else {
        parts[i] = parts[i - 1];
      }
    });
    groups[g] = narrow_steps(parts[0], parts[1], parts[2], parts[3]);
  };
  const auto row = [&](auto m) ULNA_LAMBDA {
    return slice<m % kPixels * kSlots * kLanes, kSlots * kLanes>(groups[m / kPixels]);
  };
  const auto store_whole = [&](auto m) ULNA_LAMBDA { store_first(pixel(m), row(m), kWidth * kLanes); };
  unroll<kWidth>([&](auto v) ULNA_LAMBDA { factors[v] = header_row<Floats, kWidth>(panel, ULNA_PANEL_SCALE, v); });
  if (!finish.any(Finish::kOffsetSums)) {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { sums[m][v] = as<Sum>(to_floats(sums[m][v])); });
  }
  // Most of a quantized model's outputs go this way, which has no branch to keep its parts from overlapping.
  if (kSame<Sum, Ints> && !finish.rarely(Finish::kFloored | Finish::kCapped | Finish::kToOtherBytes) &&
      channels == kWidth * kLanes) {
    return unroll<kHeight>([&](auto m) ULNA_LAMBDA {
      if constexpr (m % kPixels == 0) narrow_group(Index<m / kPixels>{}, scaled);
      store_whole(m);
    });
  }
  Floats steps[kHeight][kWidth];
  over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { steps[m][v] = scaled(m, v); });
  clamp_tile(steps, finish);
  unroll<kGroups>([&](auto g) ULNA_LAMBDA { narrow_group(g, [&](int m, int v) ULNA_LAMBDA { return steps[m][v]; }); });
  if (finish.rarely(Finish::kToOtherBytes)) unroll<kGroups>([&](auto g) ULNA_LAMBDA { groups[g] ^= 128; });
  if (kWidth == 3 && channels == kWidth * kLanes) return unroll<kHeight>(store_whole);
  store_rows<kHeight>(row, channels, pixel);
}

}  // namespace ulna::ULNA_TIER
