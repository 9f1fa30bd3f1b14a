// The transforms of Winograd's 3x3 convolution, for tiles of 2x2 and 4x4 outputs. Between them lies one matrix product
// for each point of a tile.
//
// Bytes take the same way exactly. Their filters are scaled to whole numbers, by 4 or 576, and the sums may wrap: the
// result is right modulo 2^32, and the compiler has made sure that this is enough to tell it. Tiers that cannot
// multiply 16-bit pairs take bytes through floats.
#include "native/kernels/finish.h"
#include "native/kernels/winograd_lines.h"

namespace ulna::ULNA_TIER {
namespace {

#if ULNA_HAS_PAIRS
using Widened = int16_t;
using SumsOfBytes = Words;
#else
using Widened = float;
using SumsOfBytes = Floats;
#endif

// Transforms read(i, j) along j and then along i, and calls write(j, results along i).
template <int kIn, int kOut, class Transform, class Read, class Write>
ULNA_INLINE void both_ways(Transform transform, Read&& read, Write&& write) {
  using V = decltype(read(0, 0));
  V halfway[kIn][kOut];
  unroll<kIn>([&](auto i) ULNA_LAMBDA {
    V line[kIn];
    unroll<kIn>([&](auto j) ULNA_LAMBDA { line[j] = read(i, j); });
    transform(line, halfway[i]);
  });
  unroll<kOut>([&](auto j) ULNA_LAMBDA {
    V line[kIn], results[kOut];
    unroll<kIn>([&](auto i) ULNA_LAMBDA { line[i] = halfway[i][j]; });
    transform(line, results);
    write(j, results);
  });
}

// Calls body(first, count). Without masks there is at least one vector of channels, and the last steps back to be
// whole.
template <int kWidth, class Body>
ULNA_INLINE void in_whole_vectors(ptrdiff_t channels, Body&& body) {
  if constexpr (ULNA_HAS_MASKS) return in_vectors<kWidth>(channels, body);
  for (ptrdiff_t first = 0; first < channels; first += kWidth) body(min(first, channels - kWidth), ptrdiff_t{kWidth});
}

// Offsets that stay in registers, so that a line's accesses need no additions between them.
template <int kCount>
struct Multiples {
  ptrdiff_t offsets[kCount];
  ULNA_INLINE explicit Multiples(ptrdiff_t stride) {
    unroll<kCount>([&](auto i) ULNA_LAMBDA { offsets[i] = i ? opaque(i * stride) : 0; });
  }
  ULNA_INLINE ptrdiff_t operator[](int i) const { return offsets[i]; }
};

// The input is padded to whole tiles. Points are numbered down the columns. Bytes are centred, to fit 16 bits.
template <int kTile, class Stored, class T>
void transform_input(const Call& call) {
  constexpr int kWidth = kVectorBytes / sizeof(T);
  using V = Vector<T, kWidth>;
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand points = call.operands[0], input = call.operands[1];
  const ptrdiff_t channels = call.channels;
  const LinesFor<kTile, V> lines;
  const Multiples<kTile + 3> places(p.point_stride), across(p.pixel_column);
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    in_whole_vectors<kWidth>(channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* from = input.at(row, column) + c * sizeof(Stored);
      char* to = points.at(row, column) + c * sizeof(T);
      const auto read = [&](int y, int x) ULNA_LAMBDA {
        if (y && !x) from = opaque(from + p.pixel_row);
        const char* const pixel = from + across[x];
        V values;
        if constexpr (kSame<T, float>) {
          values = load_as<T, Stored>(pixel, count);
        } else {
          values = __builtin_convertvector(load_first<Vector<Stored, kWidth>>(pixel, count * sizeof(Stored)), V);
        }
        return kSame<Stored, uint8_t> ? values - 128 : values;
      };
      const auto write = [&](int, const V(&results)[kTile + 2]) ULNA_LAMBDA {
        unroll<kTile + 2>([&](auto y) ULNA_LAMBDA { store_first(to + places[y], results[y], count * sizeof(T)); });
        to = opaque(to + places[kTile + 2]);
      };
      both_ways<kTile + 2, kTile + 2>([&](auto& in, auto& out) ULNA_LAMBDA { lines.spread(in, out); }, read, write);
    });
  });
}

template <class V>
struct RealOf : Tag<V> {};
template <>
struct RealOf<Words> : Tag<Floats> {};

template <int kTile, class V, bool kToBytes>
void transform_output(const Call& call) {
  using Real = typename RealOf<V>::Type;
  constexpr int kElement = sizeof(V{}[0]);
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand output = call.operands[0], points = call.operands[1], residual = call.operands[3];
  const char *const bias = call.operands[2].data, *const factors = call.operands[4].data;
  const Real low = splat<Real>(float_of(p.low)), high = splat<Real>(float_of(p.high));
  const Floats zero = splat<Floats>(float_of(p.output_zero));
  const Bytes flip = splat<Bytes>((output.type == ULNA_TYPE_INT8) == kSame<DotByte, int8_t> ? 0 : 128);
  const bool floored = float_of(p.low) > -__builtin_inff(), capped = float_of(p.high) < __builtin_inff();
  const LinesFor<kTile, V> lines;
  const Multiples<kTile + 3> places(p.point_stride);
  const ptrdiff_t channels = call.channels, first_row = call.first_row;
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    const ptrdiff_t height = min<ptrdiff_t>(kTile, p.height - (first_row + row) * kTile);
    const ptrdiff_t width = min<ptrdiff_t>(kTile, p.width - column * kTile);
    const bool is_whole = height == kTile && width == kTile;
    in_whole_vectors<kVectorBytes / kElement>(channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const auto read = [&](const char* from)
                            ULNA_LAMBDA { return load_first<V>(from + kElement * c, kElement * count); };
      const auto each = [](auto&& body) ULNA_LAMBDA { over_tile<kTile, kTile>(body); };
      // A tile at the image's edge goes through memory, which keeps the whole ones free of branches.
      const auto each_inside = [&](auto&& body) ULNA_LAMBDA {
#pragma GCC unroll 1
        for (ptrdiff_t y = 0; y < height; y++) {
#pragma GCC unroll 1
          for (ptrdiff_t x = 0; x < width; x++) body(y, x);
        }
      };
      char* const corner = output.at(row, column) + c * (kToBytes ? 1 : kElement);
      // Hiding the strides keeps the compiler from working out every place ahead, and spilling them all.
      const ptrdiff_t down = pinned(p.pixel_row), across = pinned(p.pixel_column);
      const auto place = [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA { return corner + y * down + x * across; };
      const char* from = points.at(row, column) + kElement * c;
      const V start = bias ? read(bias) : V{};
      const Real factor = as<Real>(factors ? read(factors) : V{});
      Real values[kTile][kTile];
      const auto point = [&](int i, int j) ULNA_LAMBDA {
        if (i && !j) from = opaque(from + places[kTile + 2]);
        return load_first<V>(from + places[j], kElement * count);
      };
      const auto keep = [&](auto y, const V(&sums)[kTile]) ULNA_LAMBDA {
        unroll<kTile>([&](auto x) ULNA_LAMBDA { values[y][x] = lines.template output<kTile, y + x>(sums[x], start); });
      };
      both_ways<kTile + 2, kTile>([&](auto& in, auto& out) ULNA_LAMBDA { lines.gather(in, out); }, point, keep);
      if constexpr (kToBytes) {
        Vector<uint8_t> pixels[kTile][kTile];
        Vector<uint8_t> edge[kTile][kTile];
        unroll<kTile>([&](auto y) ULNA_LAMBDA {
          const auto steps = [&](int x) ULNA_LAMBDA {
            return clamp(multiply_add(values[y][x % kTile], factor, zero), low, high);
          };
          const Bytes bytes = narrow_steps(steps(0), steps(1), steps(2), steps(3)) ^ flip;
          unroll<kTile>([&](auto x) ULNA_LAMBDA { pixels[y][x] = slice<x * kLanes, kLanes>(bytes); });
        });
        if (is_whole) return each([&](auto y, auto x) ULNA_LAMBDA { store_first(place(y, x), pixels[y][x], count); });
        each([&](auto y, auto x) ULNA_LAMBDA { edge[y][x] = pixels[y][x]; });
        each_inside([&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA { store_first(place(y, x), edge[y][x], count); });
      } else {
        const auto finish = [&](auto&& over, V(&tile)[kTile][kTile]) ULNA_LAMBDA {
          if (residual.data) {
            const ptrdiff_t its_down = pinned(p.residual_row), its_across = pinned(p.residual_column);
            over([&](auto y, auto x)
                     ULNA_LAMBDA { tile[y][x] += read(residual.at(row, column) + y * its_down + x * its_across); });
          }
          if (factors) over([&](auto y, auto x) ULNA_LAMBDA { tile[y][x] = sloped(tile[y][x], factor); });
          if (capped) over([&](auto y, auto x) ULNA_LAMBDA { tile[y][x] = min(high, tile[y][x]); });
          if (floored) over([&](auto y, auto x) ULNA_LAMBDA { tile[y][x] = max(low, tile[y][x]); });
          over([&](auto y, auto x) ULNA_LAMBDA { store_first(place(y, x), tile[y][x], kElement * count); });
        };
        if (is_whole) return finish(each, values);
        V edge[kTile][kTile];
        each([&](auto y, auto x) ULNA_LAMBDA { edge[y][x] = values[y][x]; });
        finish(each_inside, edge);
      }
    });
  });
}

template <class Body>
UlnaStatus with_tile(const Call& call, Body&& body) {
  call.as<UlnaWinograd>().tile == 2 ? body(Index<2>{}) : body(Index<4>{});
  return ULNA_OK;
}

}  // namespace

UlnaStatus winograd_input(const Call& call) {
  return with_tile(call, [&](auto tile) {
    const UlnaType type = call.operands[1].type;
    if (type == ULNA_TYPE_FLOAT32) transform_input<tile, float, float>(call);
    if (type == ULNA_TYPE_INT8) transform_input<tile, int8_t, Widened>(call);
    if (type == ULNA_TYPE_UINT8) transform_input<tile, uint8_t, Widened>(call);
#if ULNA_HAS_HALF_ARITHMETIC
    if (type == ULNA_TYPE_FLOAT16) transform_input<tile, _Float16, _Float16>(call);
#endif
  });
}

UlnaStatus winograd_output(const Call& call) {
  return with_tile(call, [&](auto tile) {
    const UlnaType type = call.operands[0].type;
    if (type == ULNA_TYPE_FLOAT32) transform_output<tile, Floats, false>(call);
    if (kTypeBytes[type] == 1) transform_output<tile, SumsOfBytes, true>(call);
#if ULNA_HAS_HALF_ARITHMETIC
    if (type == ULNA_TYPE_FLOAT16) transform_output<tile, HalfFloats, false>(call);
#endif
  });
}

}  // namespace ulna::ULNA_TIER
