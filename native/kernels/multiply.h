// The sums of one tile of a convolution: some pixels times a panel of weights.
#pragma once
#include "native/kernels/finish.h"

namespace ulna::ULNA_TIER {

// Pixels go through all panels in blocks, so that their addresses are worked out once. Every tile height divides it.
constexpr int kBlockPixels = 240, kLocatedTogether = 8;
enum { kOutput, kInput, kWeights, kResidual, kRowTerms, kOperands, kGains = kOperands };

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
  const char *end_of_next, *gains;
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

// Walks a panel's rows of weights. Each row's number is given, since nibbles come in pairs of rows.
template <class Arithmetic, int kHeight, int kWidth>
struct WeightRows {
  using Sum = Arithmetic::Sum;
  static constexpr bool kNibbles = kHasNibbles<Arithmetic>, kFetches = kHeight > 1 && kWidth *kVectorBytes >= 192;
  static constexpr int kBytes =
      kNibbles ? kLanes * min(Arithmetic::kDepth, 4) : min(Arithmetic::kWeightBytes, kVectorBytes);
  const char *next, *ahead;

  template <int kRow>
  ULNA_INLINE Sum vector(Index<kRow>, int v) const {
    if constexpr (kNibbles) {
      return Arithmetic::template weights<kRow % 2>(next + v * kBytes);
    } else {
      return Arithmetic::weights(next + v * kBytes);
    }
  }

  ULNA_INLINE void end_row(int row) {
    if (kNibbles && row % 2 == 0) return;
    next += kWidth * kBytes;
    // Widening one pixel's nibbles leaves wide cores too little room to ask for the next ones early.
    if constexpr (kNibbles && kHeight == 1 && kVectorBytes > 16) {
      unroll<kWidth * kBytes / 64>([&](auto line) ULNA_LAMBDA { __builtin_prefetch(next + 1024 + 64 * line); });
    }
    if constexpr (kFetches) __builtin_prefetch(ahead += kBytes, 0, 2);
  }

  ULNA_INLINE void take(auto row, Sum (&vectors)[kWidth]) {
    unroll<kWidth>([&](auto v) ULNA_LAMBDA { vectors[v] = vector(row, v); });
    end_row(row);
  }
};

// Adds the products of one run of inputs, from `at` up to `end`.
template <class Arithmetic, int kHeight, int kWidth, class Sum>
ULNA_INLINE void multiply_run(Sum (&sums)[kHeight][kWidth], const char* const (&inputs)[kHeight],
                              WeightRows<Arithmetic, kHeight, kWidth>& weights, ptrdiff_t& at, ptrdiff_t end) {
  using Lane = typename Arithmetic::Lane;
  constexpr ptrdiff_t kLaneBytes = sizeof(Lane);
  [[maybe_unused]] constexpr int kLeast = lanes_in_run<Arithmetic>(1);
#if ULNA_HAS_MATRICES
  // Two pixels by two channels are in a vector. Rows m and m + 1 of the tile hold the first and the last two channels.
  const auto multiply_pairs = [&](const Sum(&pairs)[kHeight / 2]) ULNA_LAMBDA {
    over_tile<2, kWidth>([&](auto half, auto v) ULNA_LAMBDA {
      const Sum columns = weights.vector(half, v);
      unroll<kHeight / 2>([&](auto m) ULNA_LAMBDA {
        sums[2 * m + half][v] = Arithmetic::accumulate(sums[2 * m + half][v], pairs[m], columns);
      });
      if (v + 1 == kWidth) weights.end_row(half);
    });
  };
  const auto take = [&](auto lanes) ULNA_LAMBDA {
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
  // The largest tiles have no registers to spare for loading ahead.
  while (kHeight * (kWidth + 1) <= 26 && at <= end - 2 * kLaneBytes) take(Index<2>{});
  while (at < end) take(Index<1>{});
#elif ULNA_MULTIPLIES_BY_LANE
  const auto take = [&](auto lanes) ULNA_LAMBDA {
    Sum elements[kHeight], row[kWidth];
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { elements[m] = load_lanes<Sum, Lane, lanes>(inputs[m] + at); });
    unroll<lanes>([&](auto lane) ULNA_LAMBDA {
      weights.take(lane, row);
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
        sums[m][v] = multiply_add_lane<decltype(lane)::value>(sums[m][v], elements[m], row[v]);
      });
    });
    at = opaque(at + lanes * kLaneBytes);
  };
  // An emulated dot product has no registers to spare for loading ahead.
  constexpr int kMost = kSame<Sum, Ints> && kEmulatesDot ? kLeast : 4;
  while (kMost > kLeast && at <= end - kMost * kLaneBytes) take(Index<kMost>{});
  while (at < end) take(Index<kLeast>{});
#else
  // One pixel's sums would wait for each other. Integers can be summed in any order, so odd lanes get sums of their
  // own.
  constexpr bool kSplits = kHeight == 1 && kLeast == 2 && kSame<Sum, Ints>;
  [[maybe_unused]] Sum odd[kWidth] = {};
  do {
    unroll<kLeast>([&](auto lane) ULNA_LAMBDA {
      Sum row[kWidth];
      weights.take(lane, row);
      unroll<kHeight>([&](auto m) ULNA_LAMBDA {
        const Sum input = splat<Sum>(load<Lane>(inputs[m] + at + lane * kLaneBytes));
        Sum(&own)[kWidth] = kSplits && lane ? odd : sums[m];
        unroll<kWidth>([&](auto v) ULNA_LAMBDA { own[v] = Arithmetic::accumulate(own[v], input, row[v]); });
      });
    });
  } while ((at += kLeast * kLaneBytes) < end);
  if constexpr (kSplits)
    unroll<kWidth>([&](auto v) ULNA_LAMBDA { sums[0][v] = as<Sum>(as<Words>(sums[0][v]) + as<Words>(odd[v])); });
#endif
}

// Calls body(m, v, lanes) over a tile, with a value for each channel laid out as its sums are while it multiplies.
template <int kHeight, int kWidth, class Value, class Body>
ULNA_INLINE void over_channels(Value&& value, Body&& body) {
  unroll<kWidth>([&](auto v) ULNA_LAMBDA {
    Ints halves[] = {as<Ints>(value(v)), as<Ints>(value(v))};
#if ULNA_HAS_MATRICES
    transpose_halves(halves[0], halves[1]);
#endif
    unroll<kHeight>([&](auto m) ULNA_LAMBDA { body(m, v, halves[m % 2]); });
  });
}

// With nibbles, the sums that it leaves are the bits of floats.
template <class Arithmetic, int kHeight, int kWidth, class Sum>
ULNA_INLINE void multiply(Sum (&sums)[kHeight][kWidth], const Block& block, const Panel& panel, ptrdiff_t first) {
  const char* inputs[kHeight];
  unroll<kHeight>([&](auto m) ULNA_LAMBDA { inputs[m] = block.pixels[kInput][first + m]; });
  WeightRows<Arithmetic, kHeight, kWidth> weights = {header_place<kWidth>(panel.start, ULNA_PANEL_HEADER_ROWS, 0),
                                                     block.ahead};
  if constexpr (kHasNibbles<Arithmetic>) {
    Floats totals[kHeight][kWidth] = {};
    each_run(panel, [&](ptrdiff_t& at, ptrdiff_t end) ULNA_LAMBDA {
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { sums[m][v] = Sum{}; });
      multiply_run(sums, inputs, weights, at, end);
      over_channels<kHeight, kWidth>(
          [&](int v) ULNA_LAMBDA { return load_as<float, Half>(weights.next + v * sizeof(Halves)); },
          [&](int m, int v, Ints scales)
              ULNA_LAMBDA { totals[m][v] = multiply_add(to_floats(sums[m][v]), as<Floats>(scales), totals[m][v]); });
      weights.next += kWidth * sizeof(Halves);
      // The totals would otherwise take registers from the sums.
      if constexpr (kHeight > 2) __asm__("" : "+m"(totals));
    });
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { sums[m][v] = as<Sum>(totals[m][v]); });
  } else {
    if constexpr (ULNA_HAS_MATRICES) {
      over_channels<kHeight, kWidth>(
          [&](int v) ULNA_LAMBDA { return header_row<Ints, kWidth>(panel.start, ULNA_PANEL_START, v); },
          [&](int m, int v, Ints start) ULNA_LAMBDA { sums[m][v] = as<Sum>(start); });
    } else {
      start_tile<2>(sums, panel.start);
    }
    each_run(panel, [&](ptrdiff_t& at, ptrdiff_t end) ULNA_LAMBDA { multiply_run(sums, inputs, weights, at, end); });
  }
#if ULNA_HAS_MATRICES
  over_tile<kHeight / 2, kWidth>([&](auto m, auto v)
                                     ULNA_LAMBDA { transpose_halves(sums[2 * m][v], sums[2 * m + 1][v]); });
#endif
  if (weights.kFetches) block.ahead = min(weights.ahead, block.end_of_next);
}

}  // namespace ulna::ULNA_TIER
