// Depthwise convolution over padded inputs. Weights are packed one vector to a panel, with a tap for each column of the
// window and its rows as the run. A "line" is what one multiply consumes: a row of floats, or four rows of bytes.
#include "native/kernels/finish.h"

namespace ulna::ULNA_TIER {
namespace {

// Some vectors of channels along a part of some output rows.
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
  // Bytes with a zero point go through the lines twice, and have weights for each round.
  ptrdiff_t rounds;
};

// Enough vectors of sums to narrow to 16 bytes, the least that is worth a store.
template <class Sum>
constexpr int kStripVectors = kSame<Sum, Ints> ? 16 / kLanes : 1;
// A column of interleaved bytes.
constexpr ptrdiff_t kStagedBytes = 4 * kVectorBytes;

template <class Sum, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void store_outputs(Sum (&sums)[kHeight][kWidth], const Finish& finish, const char* panel,
                               ptrdiff_t channels, Pixel&& pixel) {
  if constexpr (kChannelsOf<Sum> == kLanes) {
    if (kSame<Sum, Ints> || finish.rarely(Finish::kToBytes)) return store_bytes(sums, finish, panel, channels, pixel);
  }
  if constexpr (!kSame<Sum, Ints>) store_reals(sums, finish, panel, channels - (kWidth - 1) * kChannelsOf<Sum>, pixel);
}

// With kTaps known, each input is loaded once for all the outputs of a tile that use it.
template <class Arithmetic, int kTile, int kTaps, int kStride, bool kWhole>
ULNA_INLINE void tile(const Layout& layout, const Strip& strip, ptrdiff_t x) {
  using Sum = typename Arithmetic::Sum;
  constexpr int kWidth = kStripVectors<Sum>;
  constexpr bool kStaged = kSame<Sum, Ints>;
  const auto read = [&](const char* from) ULNA_LAMBDA {
    return kWhole ? load<Sum>(from) : load_first<Sum>(from, strip.count * sizeof(Sum{}[0]));
  };
  Sum sums[kTile][kWidth];
  start_tile<1>(sums, strip.panel);
  const ptrdiff_t tap_stride = kStaged && kTaps ? kStagedBytes : layout.tap_stride;
  const ptrdiff_t lines = kStaged || !kTaps ? layout.lines : kTaps;
  const ptrdiff_t weight_tap = (kStaged ? kWidth : lines) * kVectorBytes;
  const char* const first_line = strip.input + x * layout.column_stride;
  const char *line = first_line, *weights = strip.weights;
  const auto round = [&](auto) ULNA_LAMBDA {
    if constexpr (kTaps != 0) {
      unroll<kWidth>([&](auto v) ULNA_LAMBDA {
        Sum taps[kTaps];
        unroll<kTaps>([&](auto t) ULNA_LAMBDA { taps[t] = load<Sum>(weights + t * weight_tap + v * kVectorBytes); });
        unroll<(kTile - 1) * kStride + kTaps>([&](auto column) ULNA_LAMBDA {
          const Sum input = read(line + column * tap_stride + v * kVectorBytes);
          unroll<kTaps>([&](auto t) ULNA_LAMBDA {
            constexpr int kStart = decltype(column)::value - t;
            if constexpr (kStart >= 0 && kStart % kStride == 0 && kStart / kStride < kTile) {
              sums[kStart / kStride][v] = Arithmetic::accumulate(sums[kStart / kStride][v], input, taps[t]);
            }
          });
        });
      });
    } else {
      for (ptrdiff_t t = 0; t < layout.width; t++) {
        unroll<kWidth>([&](auto v) ULNA_LAMBDA {
          const Sum tap = load<Sum>(weights + t * weight_tap + v * kVectorBytes);
          const char* const from = line + t * tap_stride + v * kVectorBytes;
          unroll<kTile>([&](auto i) ULNA_LAMBDA {
            sums[i][v] = Arithmetic::accumulate(sums[i][v], read(from + i * layout.column_stride), tap);
          });
        });
      }
    }
    weights += kStaged ? kMaxDepthwiseTaps * weight_tap : kVectorBytes;
    line = kStaged && line != first_line ? first_line : line + layout.line_stride;
  };
  if constexpr (!kStaged && kTaps == 3) {
    unroll<kTaps>(round);
  } else {
    ptrdiff_t rounds_left = layout.rounds;
    do round(0);
    while (--rounds_left);
  }

  char* const first_output = strip.output + x * layout.output_column;
  const auto pixel = [&](int m) ULNA_LAMBDA { return first_output + m * layout.output_column; };
  store_outputs(sums, layout.finish, strip.panel, kWhole && !kStaged ? kChannelsOf<Sum> : strip.count, pixel);
}

// The last tile steps back over outputs that are done, so as to end with the row.
template <class Arithmetic, int kTile, int kTaps, int kStride, bool kWhole = true>
void tiles(const Layout& shared_layout, const Strip& shared_strip) {
  const auto with_flags = [&](uint32_t flags) ULNA_LAMBDA {
    // Copies, which stores to the output cannot alias.
    Layout layout = shared_layout;
    Strip strip = shared_strip;
    layout.finish.flags = flags;
    for (ptrdiff_t y = 0; y < layout.rows; y++) {
      for (ptrdiff_t x = 0; x < layout.columns; x += kTile) {
        tile<Arithmetic, kTile, kTaps, kStride, kWhole>(layout, strip, min(x, layout.columns - kTile));
      }
      strip.output += layout.output_row, strip.input += layout.input_row, strip.weights += layout.weight_row;
    }
  };
  const uint32_t flags = shared_layout.finish.flags;
  // The commonest tiles are so short that it pays to have them without branches.
  if constexpr (Arithmetic::kDepth == 1 && kTaps == 3 && kStride == 1 && kTile > 5 && kWhole) {
    constexpr uint32_t kClamped = Finish::kFloored | Finish::kCapped;
    if (!flags) return with_flags(0);
    if (!(flags & ~kClamped)) return with_flags(kClamped);
  }
  with_flags(flags);
}

using StripKernel = void(const Layout&, const Strip&);

// Of the tiles that fit, the one that costs least for a row.
template <class Arithmetic, int kTaps, int kStride, bool kWhole, int... kTiles>
StripKernel* cheapest_tile(ptrdiff_t columns) {
  StripKernel* best = tiles<Arithmetic, 1, 0, 0, kWhole>;
  ptrdiff_t least = 4 * columns;
  const auto consider = [&](ptrdiff_t size, StripKernel* kernel) ULNA_LAMBDA {
    const ptrdiff_t cost = (columns + size - 1) / size * (size + 1);
    if (size <= columns && cost < least) least = cost, best = kernel;
  };
  (consider(kTiles, tiles<Arithmetic, kTiles, kTaps, kStride, kWhole>), ...);
  return best;
}

template <class Arithmetic, int kTaps, int kStride, bool kWhole>
StripKernel* for_columns(ptrdiff_t columns) {
  if constexpr (!kWhole && !ULNA_HAS_MASKS) {
    return cheapest_tile<Arithmetic, 0, 0, kWhole, 4>(columns);
  } else if constexpr (kStripVectors<typename Arithmetic::Sum> > 1) {
    return cheapest_tile<Arithmetic, kTaps, kStride, kWhole, 4, 5>(columns);
  } else if constexpr (kTaps == 3 && kStride == 1) {
    return cheapest_tile<Arithmetic, kTaps, kStride, kWhole, 4, 5, 6, 7, 8, 9>(columns);
  } else {
    return cheapest_tile<Arithmetic, kTaps, kStride, kWhole, 4, 7, 8>(columns);
  }
}

template <class Arithmetic, bool kWhole = true>
StripKernel* for_layout(const Layout& layout) {
  const bool regular =
      kSame<typename Arithmetic::Sum, Ints> ? layout.tap_stride == kStagedBytes : layout.lines == layout.width;
  const auto is = [&](int taps, int stride) {
    return regular && layout.width == taps && layout.column_stride == stride * layout.tap_stride;
  };
  if (is(3, 1)) return for_columns<Arithmetic, 3, 1, kWhole>(layout.columns);
  if constexpr (kWhole) {
    if (is(3, 2)) return for_columns<Arithmetic, 3, 2, kWhole>(layout.columns);
    if (is(5, 1)) return for_columns<Arithmetic, 5, 1, kWhole>(layout.columns);
    if (is(5, 2)) return for_columns<Arithmetic, 5, 2, kWhole>(layout.columns);
  }
  return for_columns<Arithmetic, 0, 0, kWhole>(layout.columns);
}

// Going down a few rows with one vector of channels keeps the rows that they share in the first-level cache.
constexpr ptrdiff_t kRowsTogether = 16;

// A tile of one pixel and two vectors or four, for rows too short to have a tile along them.
template <class Arithmetic, int kWidth>
void across_channels(const Call& call, const Layout& layout, ptrdiff_t channel) {
  using Sum = typename Arithmetic::Sum;
  constexpr ptrdiff_t kChannels = kChannelsOf<Sum>;
  const Operand &output = call.operands[0], &input = call.operands[1];
  const ptrdiff_t panel_bytes = packed_bytes_per_vector<Arithmetic>(layout.lines * layout.width);
  const char* const panels = call.operands[2].data + channel / kChannels * panel_bytes;
  Sum header[ULNA_PANEL_HEADER_ROWS][kWidth];
  over_tile<ULNA_PANEL_HEADER_ROWS, kWidth>(
      [&](auto row, auto v) ULNA_LAMBDA { header[row][v] = load<Sum>(panels + v * panel_bytes + row * kVectorBytes); });
  each_pixel(call, [&](ptrdiff_t y, ptrdiff_t x) ULNA_LAMBDA {
    Sum sums[1][kWidth];
    unroll<kWidth>([&](auto v) ULNA_LAMBDA { sums[0][v] = header[ULNA_PANEL_START][v]; });
    const char* const corner = input.at(y, x) + channel * sizeof(typename Arithmetic::Lane);
    for (ptrdiff_t line = 0; line < layout.lines; line++) {
      for (ptrdiff_t t = 0; t < layout.width; t++) {
        const char* const from = corner + line * layout.line_stride + t * layout.tap_stride;
        const char* const taps =
            header_place<1>(panels, ULNA_PANEL_HEADER_ROWS, 0) + (t * layout.lines + line) * kVectorBytes;
        unroll<kWidth>([&](auto v) ULNA_LAMBDA {
          sums[0][v] =
              Arithmetic::accumulate(sums[0][v], load<Sum>(from + v * kVectorBytes), load<Sum>(taps + v * panel_bytes));
        });
      }
    }
    store_outputs(sums, layout.finish, reinterpret_cast<const char*>(header), kWidth * kChannels,
                  [&](int) ULNA_LAMBDA { return output.at(y, x) + channel * output.channel; });
  });
}

template <class Arithmetic>
void real_columns(const Call& call, Layout layout, ptrdiff_t x, ptrdiff_t first_channel) {
  constexpr ptrdiff_t kChannels = kChannelsOf<typename Arithmetic::Sum>;
  const Operand &output = call.operands[0], &input = call.operands[1];
  const ptrdiff_t panel_bytes = packed_bytes_per_vector<Arithmetic>(layout.lines * layout.width);
  StripKernel* const whole = for_layout<Arithmetic>(layout);
  StripKernel* const partial = call.channels % kChannels ? for_layout<Arithmetic, false>(layout) : whole;
  for (ptrdiff_t y = 0; y < call.rows; y += kRowsTogether) {
    layout.rows = min(kRowsTogether, call.rows - y);
    const char* panel = call.operands[2].data + first_channel / kChannels * panel_bytes;
    for (ptrdiff_t channel = first_channel; channel < call.channels; channel += kChannels) {
      const Strip strip = {output.at(y, x) + channel * output.channel,
                           input.at(y, x) + channel * sizeof(typename Arithmetic::Lane), panel,
                           header_place<1>(panel, ULNA_PANEL_HEADER_ROWS, 0), min(kChannels, call.channels - channel)};
      (strip.count == kChannels ? whole : partial)(layout, strip);
      panel += panel_bytes;
    }
  }
}

// Outputs that lie a dilation apart share inputs as neighbours otherwise do, so they are taken together.
template <class Arithmetic>
void depthwise_reals(const Call& call, Layout layout) {
  const UlnaTaps& taps = call.as<UlnaConvolve>().taps;
  const Operand& input = call.operands[1];
  const bool dilated = input.column > 0 && taps.column_stride > input.column &&
                       taps.column_stride % input.column == 0 && taps.column_stride / input.column <= call.columns / 4;
  const ptrdiff_t phases = dilated ? taps.column_stride / input.column : 1;
  layout.rounds = layout.lines = taps.height, layout.input_row = input.row, layout.line_stride = taps.row_stride;
  layout.tap_stride = taps.column_stride, layout.column_stride = input.column * phases, layout.output_column *= phases;
  constexpr ptrdiff_t kChannels = kChannelsOf<typename Arithmetic::Sum>;
  ptrdiff_t done = 0;
  if (call.columns < 4) {
    for (; done + 4 * kChannels <= call.channels; done += 4 * kChannels)
      across_channels<Arithmetic, 4>(call, layout, done);
    for (; done + 2 * kChannels <= call.channels; done += 2 * kChannels)
      across_channels<Arithmetic, 2>(call, layout, done);
  }
  for (ptrdiff_t x = 0; x < phases && done < call.channels; x++) {
    layout.columns = dilated ? (call.columns - x + phases - 1) / phases : call.columns;
    real_columns<Arithmetic>(call, layout, x, done);
  }
}

#if ULNA_DOT_DEPTH == 4
constexpr int kMaxLines = kMaxDepthwiseTaps / 4, kByteStrip = kStripVectors<Ints>;
static_assert(kMaxLines == 2, "a tile alternates between the lines");

// The panels of a strip side by side, with weights for two output rows.
struct StripPanel {
  Words header[ULNA_PANEL_HEADER_ROWS][kByteStrip];
  Words weights[2][2 * kMaxLines][kMaxDepthwiseTaps][kByteStrip];

  // The second row reads the same lines as the first, with the weights moved down by `shift` rows.
  ULNA_INLINE void fill(const char* const* panels, const UlnaConvolve& p, ptrdiff_t lines, int shift) {
    over_tile<ULNA_PANEL_HEADER_ROWS, kByteStrip>(
        [&](auto row, auto v) ULNA_LAMBDA { header[row][v] = load<Words>(panels[v] + row * kVectorBytes); });
    const auto enter = [&](ptrdiff_t first_round, auto&& lanes) ULNA_LAMBDA {
      for (ptrdiff_t tap = 0, width = p.taps.width; tap < width; tap++) {
        Words above[kByteStrip] = {};
        for (ptrdiff_t line = 0; line < lines; line++) {
          unroll<kByteStrip>([&](auto v) ULNA_LAMBDA {
            const Words own = lanes(v, tap, line);
            weights[0][first_round + line][tap][v] = in_dot_order(own);
            weights[1][first_round + line][tap][v] = in_dot_order(own << 8 * shift | above[v]);
            if (lines > 1) above[v] = own >> 8 >> (24 - 8 * shift);
          });
        }
      }
    };
    enter(0, [&](int v, ptrdiff_t tap, ptrdiff_t line) ULNA_LAMBDA {
      return in_lane_order(load<Words>(panels[v] + (ULNA_PANEL_HEADER_ROWS + tap * lines + line) * kVectorBytes));
    });
    if (!p.weight_zero) return;
    enter(lines, [&](int, ptrdiff_t, ptrdiff_t line) ULNA_LAMBDA {
      const uint32_t rows_in_use = ~0u >> 8 * max<ptrdiff_t>(0, 4 * line + 4 - p.taps.height);
      return splat<Words>(static_cast<uint8_t>(-p.weight_zero) * 0x01010101u & rows_in_use);
    });
  }
};

// Four rows of a channel are interleaved into one lane, so that a dot product takes a column of the window at once.
void depthwise_bytes(const Call& call, Layout layout) {
  const UlnaConvolve p = call.as<UlnaConvolve>();
  const Operand output = call.operands[0], input = call.operands[1];
  Ints staged[kMaxLines][kMaxDepthwiseSpan][4];
  StripPanel strips[4 / kByteStrip];

  // The input's columns are staged at the pitch that both the taps and the outputs step in.
  const ptrdiff_t pitch = min<ptrdiff_t>(input.column, p.taps.column_stride);
  const ptrdiff_t stride = input.column / pitch, dilation = p.taps.column_stride / pitch;
  const ptrdiff_t reach = (p.taps.width - 1) * dilation + 1, most_columns = (kMaxDepthwiseSpan - reach) / stride + 1;
  const ptrdiff_t parts = (call.columns + most_columns - 1) / most_columns, lines = (p.taps.height + 3) / 4;
  layout.columns = (call.columns + parts - 1) / parts;
  layout.lines = lines, layout.rounds = lines * (p.weight_zero ? 2 : 1);
  layout.line_stride = lines > 1 ? sizeof staged[0] : 0, layout.weight_row = sizeof strips[0].weights[0];
  layout.tap_stride = dilation * kStagedBytes, layout.column_stride = stride * kStagedBytes;
  StripKernel* const kernel = for_layout<ByteArithmetic>(layout);
  const ptrdiff_t span = (layout.columns - 1) * stride + reach;
  int shift = 0;
  for (int rows = 1; p.taps.height + rows <= 4 * lines; rows++) {
    if (input.row == rows * p.taps.row_stride) shift = rows;
  }
  const ptrdiff_t panel_bytes = packed_bytes_per_vector<ByteArithmetic>(p.taps.width * lines);
  const bool steps_back = !ULNA_HAS_MASKS && call.channels >= kVectorBytes && call.channels % kLanes == 0;

  for (ptrdiff_t next = 0; next < call.channels; next += kVectorBytes) {
    const ptrdiff_t channel = steps_back ? min(next, call.channels - kVectorBytes) : next;
    const ptrdiff_t count = min<ptrdiff_t>(kVectorBytes, call.channels - channel);
    constexpr ptrdiff_t kStripChannels = kByteStrip * kLanes;
    const ptrdiff_t strip_count = (count + kStripChannels - 1) / kStripChannels;
    const char* panels[4];
    unroll<4>([&](auto v) ULNA_LAMBDA {
      panels[v] = call.operands[2].data + min<size_t>(channel + v * kLanes, call.channels - 1) / kLanes * panel_bytes;
    });
    for (ptrdiff_t s = 0; s < strip_count; s++) {
      lines == 1 ? strips[s].fill(panels + s, p, 1, shift) : strips[s].fill(panels + s, p, kMaxLines, shift);
    }
    for (ptrdiff_t y = 0; y < call.rows; y += shift ? 2 : 1) {
      layout.rows = shift && y + 1 < call.rows ? 2 : 1;
      const ptrdiff_t last_row = p.taps.height - 1 + (layout.rows - 1) * shift;
      for (ptrdiff_t part = 0; part < parts; part++) {
        const ptrdiff_t x = min(part * layout.columns, call.columns - layout.columns);
        for (ptrdiff_t line = 0; line < lines; line++) {
          const char* rows[4];
          unroll<4>([&](auto r) ULNA_LAMBDA {
            rows[r] = input.at(y, x) + channel + min(4 * line + r, last_row) * p.taps.row_stride;
          });
          const auto stage = [&](ptrdiff_t size) ULNA_LAMBDA {
            for (ptrdiff_t i = 0, at = 0; i < span; i++, at = opaque(at + pitch)) {
              const auto row = [&](int r) ULNA_LAMBDA { return load_first<Bytes>(rows[r] + at, size); };
              interleave(row(0), row(1), row(2), row(3), staged[line][i]);
            }
          };
          count == kVectorBytes ? stage(kVectorBytes) : stage(count);
        }
        for (ptrdiff_t s = 0; s < strip_count; s++) {
          kernel(layout, {output.at(y, x) + channel + s * kStripChannels, reinterpret_cast<char*>(&staged[0][0][s]),
                          reinterpret_cast<char*>(strips[s].header), reinterpret_cast<char*>(strips[s].weights),
                          min(kStripChannels, count - s * kStripChannels)});
        }
      }
    }
  }
}
#endif

}  // namespace

UlnaStatus depthwise(const Call& call) {
  const UlnaConvolve& p = call.as<UlnaConvolve>();
  const Operand& output = call.operands[0];
  Layout layout = {};
  layout.finish = finish_of(p, output.type), layout.columns = call.columns, layout.width = p.taps.width;
  layout.output_row = output.row, layout.output_column = output.column;
#if ULNA_DOT_DEPTH == 4
  if (p.arithmetic == ULNA_ARITHMETIC_BYTES) return depthwise_bytes(call, layout), ULNA_OK;
#endif
#if ULNA_HAS_HALF_ARITHMETIC
  if (p.arithmetic == ULNA_ARITHMETIC_HALF) return depthwise_reals<HalfArithmetic>(call, layout), ULNA_OK;
#endif
  depthwise_reals<FloatArithmetic<float>>(call, layout);
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
