// Depthwise convolution over padded inputs. Weights are packed one vector to a panel, with a tap for each column of the
// window and its rows as the run. A "line" is what one multiply consumes: a row of floats, or four rows of bytes.
#include "native/kernels/accumulate.h"

namespace ulna::ULNA_TIER {
namespace {

// One vector of channels along a part of some output rows.
struct Strip {
  char* output;
  const char *input, *panel, *weights;
  ptrdiff_t count;  // Channels.
};

struct Layout {
  Finish finish;
  ptrdiff_t rows, columns, output_row, output_column;
  ptrdiff_t input_row, weight_row;
  ptrdiff_t lines, width;
  ptrdiff_t line_stride, tap_stride, column_stride;  // In the input.
  ptrdiff_t weight_line, weight_tap;
  ptrdiff_t passes, weight_pass;
};

// With kTaps known, each input is loaded once for all the outputs of a tile that use it.
template <class Arithmetic, int kTile, int kTaps, int kStride, bool kWhole>
ULNA_INLINE void tile(const Layout& layout, const Strip& strip, ptrdiff_t x) {
  using Sum = typename Arithmetic::Sum;
  const auto read = [&](const char* from)
                        ULNA_LAMBDA { return kWhole ? load<Sum>(from) : load_first<Sum>(from, 4 * strip.count); };
  Sum sums[kTile];
  unroll<kTile>([&](auto i) ULNA_LAMBDA { sums[i] = header_row<Sum, 1>(strip.panel, ULNA_PANEL_START, 0); });
  const ptrdiff_t tap_stride = kSame<Sum, Ints> && kTaps ? 4 * kVectorBytes : layout.tap_stride;
  const ptrdiff_t passes = kSame<Sum, Ints> ? layout.passes : 1;
  ptrdiff_t pass = 0;
  do {
    const char* line = strip.input + x * layout.column_stride;
    const char* weights = strip.weights + pass * layout.weight_pass;
    ptrdiff_t lines_left = layout.lines;
    do {
      if constexpr (kTaps != 0) {
        Sum taps[kTaps];
        unroll<kTaps>([&](auto t) ULNA_LAMBDA { taps[t] = load<Sum>(weights + t * layout.weight_tap); });
        const char* from = line;
        unroll<(kTile - 1) * kStride + kTaps>([&](auto column) ULNA_LAMBDA {
          const Sum input = read(from);
          from += tap_stride;
          unroll<kTaps>([&](auto t) ULNA_LAMBDA {
            constexpr int kStart = decltype(column)::value - t;
            if constexpr (kStart >= 0 && kStart % kStride == 0 && kStart / kStride < kTile) {
              sums[kStart / kStride] = Arithmetic::accumulate(sums[kStart / kStride], input, taps[t]);
            }
          });
        });
      } else {
        for (ptrdiff_t t = 0; t < layout.width; t++) {
          const Sum tap = load<Sum>(weights + t * layout.weight_tap);
          unroll<kTile>([&](auto i) ULNA_LAMBDA {
            sums[i] = Arithmetic::accumulate(sums[i], read(line + t * tap_stride + i * layout.column_stride), tap);
          });
        }
      }
      line += layout.line_stride;
      weights += layout.weight_line;
    } while (--lines_left);
  } while (++pass < passes);

  Floats values[kTile][1];
  unroll<kTile>([&](auto i) ULNA_LAMBDA { values[i][0] = to_floats(sums[i]); });
  const ptrdiff_t stride = layout.output_column;
  char* next = strip.output + (x - 1) * stride;
  const auto pixel = [&](int) ULNA_LAMBDA { return next += stride; };
  if (kSame<Sum, Floats> && layout.finish.type == ULNA_TYPE_FLOAT32) {
    if (layout.finish.scaled) {
      const Floats scale = header_row<Floats, 1>(strip.panel, ULNA_PANEL_SCALE, 0);
      unroll<kTile>([&](auto i) ULNA_LAMBDA { values[i][0] *= scale; });
    }
    store_floats(values, layout.finish, strip.panel, strip.count, pixel);
  } else {
    store_bytes(values, layout.finish, strip.panel, strip.count, pixel);
  }
}

// The last tile steps back over outputs that are done, so as to end with the row.
template <class Arithmetic, int kTile, int kTaps, int kStride, bool kWhole = true>
void tiles(const Layout& shared_layout, const Strip& shared_strip) {
  // Copies, which stores to the output cannot alias.
  const Layout layout = shared_layout;
  Strip strip = shared_strip;
  for (ptrdiff_t y = 0; y < layout.rows; y++) {
    for (ptrdiff_t x = 0; x < layout.columns; x += kTile) {
      tile<Arithmetic, kTile, kTaps, kStride, kWhole>(layout, strip, min(x, layout.columns - kTile));
    }
    strip.output += layout.output_row, strip.input += layout.input_row, strip.weights += layout.weight_row;
  }
}

using StripKernel = void(const Layout&, const Strip&);

template <class Arithmetic, int kTaps, int kStride, bool kWhole = true>
StripKernel* for_columns(ptrdiff_t columns) {
  if (columns < 4) return tiles<Arithmetic, 1, 0, 0, kWhole>;
  if (columns == 5 && kTaps == 3) return tiles < Arithmetic, kTaps == 3 ? 5 : 4, kTaps, kStride, kWhole > ;
  if ((columns == 6 || (columns > 8 && columns <= 12)) && kTaps == 3)
    return tiles < Arithmetic, kTaps == 3 ? 6 : 4, kTaps, kStride, kWhole > ;
  if (columns < 7) return tiles<Arithmetic, 4, kTaps, kStride, kWhole>;
  if ((columns + 6) / 7 == (columns + 7) / 8) return tiles<Arithmetic, 7, kTaps, kStride, kWhole>;
  return tiles<Arithmetic, 8, kTaps, kStride, kWhole>;
}

template <class Arithmetic, bool kWhole = true>
StripKernel* for_layout(const Layout& layout) {
  const bool dense = kSame<typename Arithmetic::Sum, Floats> || layout.tap_stride == 4 * kVectorBytes;
  const auto is = [&](int taps, int stride) {
    return dense && layout.width == taps && layout.column_stride == stride * layout.tap_stride;
  };
  if (is(3, 1)) return for_columns<Arithmetic, 3, 1, kWhole>(layout.columns);
  if (!kWhole) return for_columns<Arithmetic, 0, 0, kWhole>(layout.columns);
  if (is(3, 2)) return for_columns<Arithmetic, 3, 2>(layout.columns);
  if (is(5, 1)) return for_columns<Arithmetic, 5, 1>(layout.columns);
  if (is(5, 2)) return for_columns<Arithmetic, 5, 2>(layout.columns);
  return for_columns<Arithmetic, 0, 0>(layout.columns);
}

constexpr int kRowsTogether = 16;

void depthwise_floats(const Call& call, Layout layout) {
  using Arithmetic = FloatArithmetic<float>;
  const UlnaTaps& taps = call.as<UlnaConvolve>().taps;
  const Operand &output = call.operands[0], &input = call.operands[1];
  layout.lines = taps.height;
  layout.line_stride = taps.row_stride, layout.tap_stride = taps.column_stride, layout.column_stride = input.column;
  layout.weight_line = kVectorBytes, layout.weight_tap = taps.height * kVectorBytes;
  StripKernel* const whole = for_layout<Arithmetic>(layout);
  StripKernel* const partial = for_layout<Arithmetic, false>(layout);
  // Going down a few rows with one vector of channels keeps the rows that they share in the first-level cache.
  const ptrdiff_t together = kRowsTogether;
  layout.input_row = input.row;
  for (ptrdiff_t y = 0; y < call.rows; y += together) {
    layout.rows = min(together, call.rows - y);
    const char* panel = call.operands[2].data;
    for (ptrdiff_t channel = 0; channel < call.channels; channel += kLanes) {
      const Strip strip = {output.at(y, 0) + channel * output.channel, input.at(y, 0) + 4 * channel, panel,
                           panel + ULNA_PANEL_HEADER_ROWS * kVectorBytes,
                           min<ptrdiff_t>(kLanes, call.channels - channel)};
      (strip.count == kLanes ? whole : partial)(layout, strip);
      panel += packed_bytes_per_vector<Arithmetic>(taps.height * taps.width);
    }
  }
}

#if ULNA_DOT_DEPTH == 4
constexpr int kMaxLines = kMaxDepthwiseTaps / 4;
// [the output row of a pair][weights, then their zero point][tap][line]
using ShiftedWeights = Words[2][2][kMaxDepthwiseTaps][kMaxLines];

// The second row of a pair reads the same lines, with the weights moved down by `shift` rows.
void shift_weights(ShiftedWeights& shifted, const char* weights, const UlnaConvolve& p, ptrdiff_t lines, int shift) {
  for (int pass = 0; pass < (p.weight_zero ? 2 : 1); pass++) {
    for (ptrdiff_t tap = 0; tap < p.taps.width; tap++) {
      Words above = {};
      for (ptrdiff_t line = 0; line < lines; line++) {
        const uint32_t rows_in_use = ~0u >> 8 * max<ptrdiff_t>(0, 4 * line + 4 - p.taps.height);
        const Words own = pass ? splat<Words>(static_cast<uint8_t>(-p.weight_zero) * 0x01010101u & rows_in_use)
                               : load<Words>(weights + (tap * lines + line) * kVectorBytes);
        shifted[0][pass][tap][line] = own;
        if (shift) shifted[1][pass][tap][line] = own << 8 * shift | above >> (32 - 8 * shift);
        above = own;
      }
    }
  }
}

// Four rows of a channel are interleaved into one lane, so that a dot product takes a column of the window at once.
void depthwise_bytes(const Call& call, Layout layout) {
  const UlnaConvolve& p = call.as<UlnaConvolve>();
  const Operand &output = call.operands[0], &input = call.operands[1];
  Ints staged[kMaxLines][kMaxDepthwiseSpan][4];
  ShiftedWeights shifted[4];

  // The input's columns are staged at the pitch that both the taps and the outputs step in.
  const ptrdiff_t pitch = min<ptrdiff_t>(input.column, p.taps.column_stride);
  const ptrdiff_t stride = input.column / pitch, dilation = p.taps.column_stride / pitch;
  const ptrdiff_t reach = (p.taps.width - 1) * dilation + 1, most_columns = (kMaxDepthwiseSpan - reach) / stride + 1;
  const ptrdiff_t parts = (call.columns + most_columns - 1) / most_columns;
  layout.columns = (call.columns + parts - 1) / parts;
  layout.lines = (p.taps.height + 3) / 4;
  layout.line_stride = sizeof staged[0];
  layout.tap_stride = dilation * sizeof staged[0][0], layout.column_stride = stride * sizeof staged[0][0];
  layout.weight_line = kVectorBytes, layout.weight_tap = sizeof shifted[0][0][0][0];
  layout.weight_row = sizeof shifted[0][0];
  layout.passes = p.weight_zero ? 2 : 1, layout.weight_pass = sizeof shifted[0][0][0];
  StripKernel* const kernel = for_layout<ByteArithmetic>(layout);
  const ptrdiff_t span = (layout.columns - 1) * stride + reach;
  int shift = 0;
  for (int rows = 1; p.taps.height + rows <= 4 * layout.lines; rows++) {
    if (input.row == rows * p.taps.row_stride) shift = rows;
  }
  const ptrdiff_t panel_bytes = packed_bytes_per_vector<ByteArithmetic>(p.taps.width * layout.lines);

  for (ptrdiff_t channel = 0; channel < call.channels; channel += kVectorBytes) {
    const ptrdiff_t count = min<ptrdiff_t>(kVectorBytes, call.channels - channel),
                    vectors = (count + kLanes - 1) / kLanes;
    const char* const panels = call.operands[2].data + channel / kLanes * panel_bytes;
    for (ptrdiff_t v = 0; v < vectors; v++) {
      shift_weights(shifted[v], panels + v * panel_bytes + ULNA_PANEL_HEADER_ROWS * kVectorBytes, p, layout.lines,
                    shift);
    }
    for (ptrdiff_t y = 0; y < call.rows; y += shift ? 2 : 1) {
      layout.rows = shift && y + 1 < call.rows ? 2 : 1;
      const ptrdiff_t last_row = p.taps.height - 1 + (layout.rows - 1) * shift;
      for (ptrdiff_t part = 0; part < parts; part++) {
        const ptrdiff_t x = min(part * layout.columns, call.columns - layout.columns);
        for (ptrdiff_t line = 0; line < layout.lines; line++) {
          const char* rows[4];
          unroll<4>([&](auto r) ULNA_LAMBDA {
            rows[r] = input.at(y, x) + channel + min(4 * line + r, last_row) * p.taps.row_stride;
          });
          const auto stage = [&](ptrdiff_t size) ULNA_LAMBDA {
            for (ptrdiff_t i = 0, at = 0; i < span; i++, at += pitch) {
              const auto row = [&](int r) ULNA_LAMBDA { return load_first<Bytes>(rows[r] + at, size); };
              interleave(row(0), row(1), row(2), row(3), staged[line][i]);
            }
          };
          count == kVectorBytes ? stage(kVectorBytes) : stage(count);
        }
        for (ptrdiff_t v = 0; v < vectors; v++) {
          kernel(layout, {output.at(y, x) + channel + v * kLanes, reinterpret_cast<char*>(&staged[0][0][v]),
                          panels + v * panel_bytes, reinterpret_cast<char*>(shifted[v]),
                          min<ptrdiff_t>(kLanes, count - v * kLanes)});
        }
      }
    }
  }
}
#endif

}  // namespace

UlnaStatus depthwise(const Call& call) {
  const UlnaConvolve& p = call.as<UlnaConvolve>();
  Layout layout = {};
  layout.finish = finish_of(p, call.operands[0].type);
  layout.columns = call.columns, layout.output_row = call.operands[0].row,
  layout.output_column = call.operands[0].column, layout.width = p.taps.width;
#if ULNA_DOT_DEPTH == 4
  if (p.arithmetic == ULNA_ARITHMETIC_BYTES) return depthwise_bytes(call, layout), ULNA_OK;
#endif
  depthwise_floats(call, layout);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
