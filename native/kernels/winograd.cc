// The transforms of Winograd's 3x3 convolution, for tiles of 2x2 and 4x4 outputs. Between them lies one matrix product
// for each point of a tile. The points are 0, 1, -1 and infinity, and for the larger tile 2 and -2 as well.
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

ULNA_INLINE Floats plus(Floats a, float factor, Floats b) { return multiply_add(splat<Floats>(factor), b, a); }

ULNA_INLINE void spread(const Floats (&d)[4], Floats (&out)[4]) {
  out[0] = d[0] - d[2], out[1] = d[1] + d[2], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
}

ULNA_INLINE void spread(const Floats (&d)[6], Floats (&out)[6]) {
  const Floats even = plus(d[4], -4, d[2]), odd = plus(d[3], -4, d[1]), far_even = d[4] - d[2], far_odd = d[3] - d[1];
  out[0] = plus(far_even, 4, d[0] - d[2]);
  out[1] = even + odd, out[2] = even - odd;
  out[3] = plus(far_even, 2, far_odd), out[4] = plus(far_even, -2, far_odd);
  out[5] = plus(d[5] - d[3], -4, far_odd);
}

ULNA_INLINE void gather(const Floats (&m)[4], Floats (&out)[2]) {
  out[0] = m[0] + m[1] + m[2], out[1] = m[1] - m[2] + m[3];
}

ULNA_INLINE void gather(const Floats (&m)[6], Floats (&out)[4]) {
  const Floats even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  out[0] = m[0] + even + far_even;
  out[1] = plus(odd, 2, far_odd), out[2] = plus(even, 4, far_even), out[3] = plus(odd, 8, far_odd) + m[5];
}

// Applies a transform along rows, then along columns. read(row, column) and write(row, column, value) do the rest.
template <int kIn, int kOut, class Transform, class Read, class Write>
ULNA_INLINE void both_ways(Transform transform, Read&& read, Write&& write) {
  Floats halfway[kIn][kOut];
  unroll<kIn>([&](auto y) ULNA_LAMBDA {
    Floats row[kIn];
    unroll<kIn>([&](auto x) ULNA_LAMBDA { row[x] = read(y, x); });
    transform(row, halfway[y]);
  });
  unroll<kOut>([&](auto x) ULNA_LAMBDA {
    Floats column[kIn], result[kOut];
    unroll<kIn>([&](auto y) ULNA_LAMBDA { column[y] = halfway[y][x]; });
    transform(column, result);
    unroll<kOut>([&](auto y) ULNA_LAMBDA { write(y, x, result[y]); });
  });
}

// The input is padded to whole tiles. Points are numbered down the columns.
template <int kTile>
void transform_input(const Call& call) {
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand points = call.operands[0], input = call.operands[1];
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    in_vectors(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* const from = input.at(row, column) + 4 * c;
      char* to = points.at(row, column) + 4 * c;
      both_ways<kTile + 2, kTile + 2>(
          [](auto& in, auto& out) ULNA_LAMBDA { spread(in, out); },
          [&](int y, int x)
              ULNA_LAMBDA { return load_as<float, float>(from + y * p.pixel_row + x * p.pixel_column, count); },
          [&](int, int, Floats value) ULNA_LAMBDA { store_first(to, value, 4 * count), to += p.point_stride; });
    });
  });
}

template <int kTile>
void transform_output(const Call& call) {
  const UlnaWinograd p = call.as<UlnaWinograd>();
  const Operand output = call.operands[0], points = call.operands[1], bias = call.operands[2],
                residual = call.operands[3];
  const Floats low = splat<Floats>(float_of(p.low)), high = splat<Floats>(float_of(p.high));
  each_pixel(call, [&](ptrdiff_t row, ptrdiff_t column) {
    const ptrdiff_t height = p.height - (call.first_row + row) * kTile, width = p.width - column * kTile;
    in_vectors(call.channels, [&](ptrdiff_t c, ptrdiff_t count) ULNA_LAMBDA {
      const char* from = points.at(row, column) + 4 * c - p.point_stride;
      const Floats start = bias.data ? load_as<float, float>(bias.data + 4 * c, count) : Floats{};
      // Reading the points in order transposes the tile, so x comes first when it is written.
      both_ways<kTile + 2, kTile>(
          [](auto& in, auto& out) ULNA_LAMBDA { gather(in, out); },
          [&](int, int) ULNA_LAMBDA { return load_as<float, float>(from += p.point_stride, count); },
          [&](int x, int y, Floats value) ULNA_LAMBDA {
            if (y >= height || x >= width) return;
            value += start;
            if (residual.data) {
              const ptrdiff_t within = y * p.residual_row + x * p.residual_column + 4 * c;
              value += load_as<float, float>(residual.at(row, column) + within, count);
            }
            char* const to = output.at(row, column) + y * p.pixel_row + x * p.pixel_column + 4 * c;
            store_first(to, clamp(value, low, high), 4 * count);
          });
    });
  });
}

}  // namespace

UlnaStatus winograd_input(const Call& call) {
  call.as<UlnaWinograd>().tile == 2 ? transform_input<2>(call) : transform_input<4>(call);
  return ULNA_OK;
}

UlnaStatus winograd_output(const Call& call) {
  call.as<UlnaWinograd>().tile == 2 ? transform_output<2>(call) : transform_output<4>(call);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
