// Convolution and matrix product. Inputs arrive padded, so every pixel reads the same taps and no edge is special.
#include "native/kernels/finish.h"

namespace ulna::ULNA_TIER {
namespace {

// Pixels go through all panels in blocks, so that their addresses are worked out once. Every tile height divides it.
constexpr int kBlockPixels = 240, kLocatedTogether = 8;
enum { kOutput, kInput, kWeights, kResidual, kRowTerms, kOperands };

// What all tiles of a panel share.
struct Panel {
  // From the end of a tap's run to the start of the next, and what to add at the end of a row of taps.
  ptrdiff_t taps, tap_columns, next_column, next_row, run_bytes;
  Finish finish;
  const char* start;
  ptrdiff_t group_input, channel, channels;
};

struct Block {
  Panel panel;
  // The tiles fetch the next panel between them, so that it need not come from memory when its turn comes.
  mutable const char* ahead;
  const char* end_of_next;
  char* pixels[kOperands][kBlockPixels + kLocatedTogether];
};

// Calls run(at, end) with the offsets of each tap's run, which moves `at` to the end.
template <class Run>
ULNA_INLINE void each_run(const Panel& panel, Run&& run) {
  ptrdiff_t at = panel.group_input, taps_left = panel.taps, columns_left = panel.tap_columns;
  while (true) {
    run(at, at + panel.run_bytes);
    if (--taps_left == 0) return;
    const bool wraps = --columns_left == 0;
    at += wraps ? panel.next_row : panel.next_column;
    columns_left = wraps ? panel.tap_columns : columns_left;
  }
}

template <class Arithmetic, int kHeight, int kWidth, class Sum>
ULNA_INLINE void multiply(Sum (&sums)[kHeight][kWidth], const Block& block, const Panel& panel, ptrdiff_t first) {
  using Lane = typename Arithmetic::Lane;
  constexpr ptrdiff_t kLaneBytes = sizeof(Lane);
  const char* inputs[kHeight];
  unroll<kHeight>([&](auto m) ULNA_LAMBDA { inputs[m] = block.pixels[kInput][first + m]; });
  const char* weights = header_place<kWidth>(panel.start, ULNA_PANEL_HEADER_ROWS, 0);
  constexpr bool kFetches = kWidth * kVectorBytes >= 192;
  const char* ahead = block.ahead;
#if !ULNA_HAS_MATRICES
  start_tile<2>(sums, panel.start);
  const auto next_weights = [&](Sum(&row)[kWidth]) ULNA_LAMBDA {
    constexpr int kBytes = Arithmetic::kWeightBytes < kVectorBytes ? Arithmetic::kWeightBytes : kVectorBytes;
    unroll<kWidth>([&](auto v) ULNA_LAMBDA { row[v] = Arithmetic::weights(weights + v * kBytes); });
    weights += kWidth * kBytes;
    if constexpr (kFetches) __builtin_prefetch(ahead += kBytes, 0, 2);
  };
  Sum row[kWidth];
#endif
#if ULNA_HAS_MATRICES
  // Two pixels by two channels are in a vector. Rows m and m + 1 of the tile hold the first and the last two channels.
  const auto multiply_pairs = [&](const Sum(&pairs)[kHeight / 2]) ULNA_LAMBDA {
    over_tile<2, kWidth>([&](auto half, auto v) ULNA_LAMBDA {
      const Sum columns = Arithmetic::weights(weights);
      weights += kVectorBytes;
      unroll<kHeight / 2>([&](auto m) ULNA_LAMBDA {
        sums[2 * m + half][v] = Arithmetic::accumulate(sums[2 * m + half][v], pairs[m], columns);
      });
    });
  };
  const auto take = [&](auto lanes, ptrdiff_t& at) ULNA_LAMBDA {
    Sum first[kHeight / 2], second[kHeight / 2];
    unroll<kHeight / 2>([&](auto m) ULNA_LAMBDA {
      first[m] = load_lanes<Sum, Lane, lanes>(inputs[2 * m] + at);
      second[m] = load_lanes<Sum, Lane, lanes>(inputs[2 * m + 1] + at);
      transpose_halves(first[m], second[m]);
    });
    multiply_pairs(first);
    if constexpr (lanes == 2) multiply_pairs(second);
    at = opaque(at + lanes * kLaneBytes);
  };
  unroll<kWidth>([&](auto v) ULNA_LAMBDA {
    Sum low = header_row<Sum, kWidth>(panel.start, ULNA_PANEL_START, v), high = low;
    transpose_halves(low, high);
    unroll<kHeight / 2>([&](auto m) ULNA_LAMBDA { sums[2 * m][v] = low, sums[2 * m + 1][v] = high; });
  });
  each_run(panel, [&](ptrdiff_t& at, ptrdiff_t end) ULNA_LAMBDA {
    // The largest tiles have no registers to spare for loading ahead.
    while (kHeight * (kWidth + 1) <= 26 && at <= end - 2 * kLaneBytes) take(Index<2>{}, at);
    while (at < end) take(Index<1>{}, at);
  });
  over_tile<kHeight / 2, kWidth>([&](auto m, auto v)
                                     ULNA_LAMBDA { transpose_halves(sums[2 * m][v], sums[2 * m + 1][v]); });
#elif ULNA_MULTIPLIES_BY_LANE
  const auto take = [&](auto lanes, ptrdiff_t& at) ULNA_LAMBDA {
    Sum elements[kHeight];
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { elements[m] = load_lanes<Sum, Lane, lanes>(inputs[m] + at); });
    unroll<lanes>([&](auto lane) ULNA_LAMBDA {
      next_weights(row);
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
        sums[m][v] = multiply_add_lane<decltype(lane)::value>(sums[m][v], elements[m], row[v]);
      });
    });
    at = opaque(at + lanes * kLaneBytes);
  };
  each_run(panel, [&](ptrdiff_t& at, ptrdiff_t end) ULNA_LAMBDA {
    // An emulated dot product has no registers to spare for loading ahead.
    constexpr bool kLoadsAhead = !kSame<Sum, Ints> || !kEmulatesDot;
    while (kLoadsAhead && at <= end - 4 * kLaneBytes) take(Index<4>{}, at);
    while (at < end) take(Index<1>{}, at);
  });
#else
  each_run(panel, [&](ptrdiff_t& at, ptrdiff_t end) ULNA_LAMBDA {
    do {
      next_weights(row);
      unroll<kHeight>([&](auto m) ULNA_LAMBDA {
        const Sum input = splat<Sum>(load<Lane>(inputs[m] + at));
        unroll<kWidth>([&](auto v) ULNA_LAMBDA { sums[m][v] = Arithmetic::accumulate(sums[m][v], input, row[v]); });
      });
    } while ((at += kLaneBytes) < end);
  });
#endif
  if constexpr (kFetches) block.ahead = min(ahead, block.end_of_next);
}

template <class V, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void add_residual(V (&values)[kHeight][kWidth], ptrdiff_t last, Pixel&& pixel) {
  const auto add = [&](auto&& last_vector) ULNA_LAMBDA {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
      values[m][v] += v + 1 == kWidth ? last_vector(m) : load<V>(pixel(m) + v * kVectorBytes);
    });
  };
  const auto read = [&](int m, ptrdiff_t count) ULNA_LAMBDA {
    return load_first<V>(pixel(m) + (kWidth - 1) * kVectorBytes, count * sizeof(V{}[0]));
  };
  if (ULNA_HAS_MASKS || last == kChannelsOf<V>) {
    return add([&](int m) ULNA_LAMBDA { return read(m, ULNA_HAS_MASKS ? last : kChannelsOf<V>); });
  }
  V edge[kHeight];
#pragma GCC unroll 1
  for (int m = 0; m < kHeight; m++) edge[m] = read(m, last);
  add([&](int m) ULNA_LAMBDA { return edge[m]; });
}

template <class Arithmetic, int kHeight, int kWidth>
ULNA_INLINE void tile(const Block& block, const Panel& panel, ptrdiff_t first) {
  using Sum = typename Arithmetic::Sum;
  const Finish& finish = panel.finish;
  const auto pixel = [&](int operand, int m) ULNA_LAMBDA { return block.pixels[operand][first + m]; };
  const auto header = [&](UlnaPanelRow row, int v)
                          ULNA_LAMBDA { return header_row<Floats, kWidth>(panel.start, row, v); };
  Sum sums[kHeight][kWidth];
  multiply<Arithmetic>(sums, block, panel, first);

  if constexpr (kSame<Sum, Ints>) {
    const auto add_terms = [&](auto weighted) ULNA_LAMBDA {
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
        Words term = splat<Words>(load<uint32_t>(pixel(kRowTerms, m)));
        if constexpr (weighted) term *= as<Words>(header(ULNA_PANEL_SUM, v));
        sums[m][v] = as<Ints>(as<Words>(sums[m][v]) + term);
      });
    };
    if (finish.rarely(Finish::kRowTerms)) finish.any(Finish::kToBytes) ? add_terms(Index<0>{}) : add_terms(Index<1>{});
  }
  const ptrdiff_t last = panel.channels - (kWidth - 1) * kChannelsOf<Sum>, skip = panel.channel * sizeof(Sum{}[0]);
  const auto output = [&](int m) ULNA_LAMBDA { return pixel(kOutput, m) + skip; };
  const auto store_values = [&](auto& values) ULNA_LAMBDA {
    if (finish.any(Finish::kResidual)) {
      add_residual(values, last, [&](int m) ULNA_LAMBDA { return pixel(kResidual, m) + skip; });
    }
    store_reals(values, finish, panel.start, last, output);
  };
  if constexpr (kChannelsOf<Sum> != kLanes) {
    store_values(sums);
  } else {
    if (finish.any(Finish::kToBytes)) {
      const auto bytes = [&](int m) ULNA_LAMBDA { return pixel(kOutput, m) + panel.channel; };
      return store_bytes(sums, finish, panel.start, panel.channels, bytes);
    }
    if (Arithmetic::kDepth == 2 && finish.any(Finish::kToSums)) return store_tile(sums, last, output);
    Floats values[kHeight][kWidth];
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { values[m][v] = to_floats(sums[m][v]); });
    if (finish.rarely(Finish::kRowTerms | Finish::kScaled)) {
      if (finish.any(Finish::kRowTerms)) {
        over_tile<kHeight, kWidth>([&](auto m, auto v)
                                       ULNA_LAMBDA { values[m][v] *= load<float>(pixel(kRowTerms, m) + 4); });
      }
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
        const Floats shift = load_afresh<Floats>(header_place<kWidth>(panel.start, ULNA_PANEL_EXTRA, v));
        values[m][v] = multiply_add(values[m][v], header(ULNA_PANEL_SCALE, v), shift);
      });
    }
    store_values(values);
  }
}

template <class Arithmetic, int kHeight, int kWidth>
__attribute__((noinline)) void tiles(const Block& block, ptrdiff_t first, ptrdiff_t end) {
  // Where there are registers for it, a copy saves reading the fields again after each store.
  const Panel copy = block.panel;
  const Panel& panel = ULNA_MULTIPLIES_BY_LANE ? copy : block.panel;
  for (; first < end; first += kHeight) tile<Arithmetic, kHeight, kWidth>(block, panel, first);
}

// The last tile may reach beyond the pixels, where the block repeats its last one.
template <class Arithmetic, int kWidth>
void all_pixels(const Block& block, ptrdiff_t pixels) {
  constexpr int kLeast = Arithmetic::kDepth == 8 ? 2 : 1;
  constexpr int kTall = (Arithmetic::kDepth > 1 ? kShape.integer_tile_height : kShape.tile_height)[kWidth - 1];
  constexpr int kShort = (kTall + 2 * kLeast - 1) / (2 * kLeast) * kLeast;
  static_assert(kBlockPixels % kTall == 0);
  const ptrdiff_t rest = pixels % kTall, tall = rest > kShort ? pixels : pixels - rest;
  if (tall) tiles<Arithmetic, kTall, kWidth>(block, 0, tall);
  if (tall >= pixels) return;
  if (rest <= kLeast) return tiles<Arithmetic, kLeast, kWidth>(block, tall, pixels);
  tiles<Arithmetic, kShort, kWidth>(block, tall, pixels);
}

void locate(char** addresses, const Operand& operand, ptrdiff_t columns, ptrdiff_t first, ptrdiff_t count) {
  using Addresses = Vector<uintptr_t, kVectorBytes / sizeof(uintptr_t)>;
  constexpr ptrdiff_t kAtOnce = sizeof(Addresses) / sizeof(uintptr_t);
  const uintptr_t stride = columns == 1 ? operand.row : operand.column;
  const bool one_line = columns == 1 || operand.row == operand.column * columns;
  Addresses ramps[kLocatedTogether / kAtOnce];
  for (ptrdiff_t i = 0; i < kLocatedTogether; i++) ramps[i / kAtOnce][i % kAtOnce] = i * stride;
  for (ptrdiff_t done = 0, y = first / columns, x = first % columns; done < count; y++, x = 0) {
    const ptrdiff_t end = one_line ? count : min(count, done + columns - x);
    Addresses next = splat<Addresses>(reinterpret_cast<uintptr_t>(operand.at(y, x)));
    for (; done < end; done += kLocatedTogether) {
      unroll<kLocatedTogether / kAtOnce>([&](auto i)
                                             ULNA_LAMBDA { store(addresses + done + i * kAtOnce, next + ramps[i]); });
      next += stride * kLocatedTogether;
    }
    done = end;
  }
  for (ptrdiff_t i = count; i < min<ptrdiff_t>(count + kShape.tile_height[0], kBlockPixels); i++) {
    addresses[i] = addresses[count - 1];
  }
}

template <class Arithmetic>
void convolve_with(const Call& call) {
  constexpr ptrdiff_t kChannels = kChannelsOf<typename Arithmetic::Sum>;
  const UlnaConvolve& p = call.as<UlnaConvolve>();
  Block block;
  Panel& panel = block.panel;
  panel.finish = finish_of(p, call.operands[kOutput].type);
  if (call.operands[kResidual].data) panel.finish.flags |= Finish::kResidual;
  if (call.operands[kRowTerms].data) panel.finish.flags |= Finish::kRowTerms;
  panel.taps = p.taps.height * p.taps.width, panel.tap_columns = p.taps.width;
  panel.run_bytes = lanes_in_run<Arithmetic>(p.run) * sizeof(typename Arithmetic::Lane);
  panel.next_column = p.taps.width > 1 ? p.taps.column_stride - panel.run_bytes : 0;
  panel.next_row =
      p.taps.height > 1 ? p.taps.row_stride - (p.taps.width - 1) * p.taps.column_stride - panel.run_bytes : 0;

  const ptrdiff_t vector_bytes = packed_bytes_per_vector<Arithmetic>(panel.taps * lanes_in_run<Arithmetic>(p.run));
  const ptrdiff_t pixels = call.rows * call.columns, end = call.first_channel + call.channels;
  const ptrdiff_t group_vectors = (call.step->channels + kChannels - 1) / kChannels;
  for (ptrdiff_t first = 0; first < pixels; first += kBlockPixels) {
    const ptrdiff_t count = min<ptrdiff_t>(kBlockPixels, pixels - first);
    for (int i = 0; i < kOperands; i++) {
      if (i != kWeights && call.operands[i].data) locate(block.pixels[i], call.operands[i], call.columns, first, count);
    }
    for (ptrdiff_t group = 0; group < p.groups; group++) {
      panel.group_input = group * p.group_input_stride;
      for (ptrdiff_t channel = call.first_channel; channel < end; channel += p.panel_vectors * kChannels) {
        panel.channel = group * p.group_channels + channel;
        panel.channels = min<ptrdiff_t>(p.panel_vectors * kChannels, end - channel);
        const ptrdiff_t vectors = (panel.channels + kChannels - 1) / kChannels;
        panel.start = call.operands[kWeights].data + (group * group_vectors + channel / kChannels) * vector_bytes;
        block.ahead = panel.start + vectors * vector_bytes, block.end_of_next = block.ahead + vectors * vector_bytes;
        unroll<4>([&](auto i) ULNA_LAMBDA {
          if (vectors == i + 1) all_pixels<Arithmetic, i + 1>(block, count);
        });
      }
    }
  }
}

}  // namespace

UlnaStatus convolve(const Call& call) {
  with_arithmetic(call.as<UlnaConvolve>().arithmetic,
                  [&](auto tag) { convolve_with<typename decltype(tag)::Type>(call); });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
