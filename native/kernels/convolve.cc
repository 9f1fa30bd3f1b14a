// Convolution and matrix product. Inputs arrive padded, so every pixel reads the same taps and no edge is special.
#include "native/kernels/accumulate.h"

namespace ulna::ULNA_TIER {
namespace {

// Pixels go through all panels in blocks, so that their addresses are worked out once. Every tile height divides it.
constexpr int kBlockPixels = 240;
enum { kOutput, kInput, kWeights, kResidual, kRowTerms, kOperands };

struct Block {
  UlnaTaps taps;
  ptrdiff_t run_bytes;
  Finish finish;
  bool has_residual, has_row_terms;
  // The panel at hand.
  const char* panel;
  ptrdiff_t group_input, channel, last;
  // The tiles fetch the next panel between them, so that it need not come from memory when its turn comes.
  mutable const char* ahead;
  const char* end_of_next;
  char* pixels[kOperands][kBlockPixels + kLanes];
};

template <class Arithmetic, int kHeight, int kWidth, class Sum>
ULNA_INLINE void multiply(Sum (&sums)[kHeight][kWidth], const Block& block, ptrdiff_t first) {
  const char* inputs[kHeight];
  unroll<kHeight>([&](auto m) ULNA_LAMBDA { inputs[m] = block.pixels[kInput][first + m]; });
  const char* weights = block.panel + ULNA_PANEL_HEADER_ROWS * kWidth * kVectorBytes;
  const char* ahead = block.ahead;
  const auto next_weights = [&](Sum(&row)[kWidth]) ULNA_LAMBDA {
    unroll<kWidth>([&](auto v) ULNA_LAMBDA { row[v] = Arithmetic::weights(weights + v * Arithmetic::kWeightBytes); });
    weights += kWidth * Arithmetic::kWeightBytes;
    if constexpr (kWidth * kVectorBytes >= 192) __builtin_prefetch(ahead += Arithmetic::kWeightBytes, 0, 2);
  };
  ptrdiff_t row_start = block.group_input, rows_left = block.taps.height;
  do {
    ptrdiff_t tap = row_start, columns_left = block.taps.width;
    do {
      ptrdiff_t at = tap;
      const ptrdiff_t end = tap + block.run_bytes;
      Sum row[kWidth];
#ifdef ULNA_MULTIPLIES_BY_LANE
      for (; at + kVectorBytes <= end; at += kVectorBytes) {
        Sum lanes[kHeight];
        unroll<kHeight>([&](auto m) ULNA_LAMBDA { lanes[m] = load<Sum>(inputs[m] + at); });
        unroll<kLanes>([&](auto lane) ULNA_LAMBDA {
          next_weights(row);
          over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
            sums[m][v] = multiply_add_lane<decltype(lane)::value>(sums[m][v], lanes[m], row[v]);
          });
        });
      }
      if (at < end)
#endif
        do {
          next_weights(row);
          unroll<kHeight>([&](auto m) ULNA_LAMBDA {
            const Sum input = splat<Sum>(load<typename Arithmetic::Lane>(inputs[m] + at));
            unroll<kWidth>([&](auto v) ULNA_LAMBDA { sums[m][v] = Arithmetic::accumulate(sums[m][v], input, row[v]); });
          });
        } while ((at += 4) < end);
      tap += block.taps.column_stride;
    } while (--columns_left);
    row_start += block.taps.row_stride;
  } while (--rows_left);
  block.ahead = min(ahead, block.end_of_next);
}

template <class Arithmetic, int kHeight, int kWidth>
ULNA_INLINE void tile(const Block& block, ptrdiff_t first) {
  using Sum = typename Arithmetic::Sum;
  const char* const panel = block.panel;
  const Finish& finish = block.finish;
  const auto pixel = [&](int operand, int m) ULNA_LAMBDA { return block.pixels[operand][first + m]; };
  Sum sums[kHeight][kWidth];
  over_tile<kHeight, kWidth>([&](auto m, auto v)
                                 ULNA_LAMBDA { sums[m][v] = header_row<Sum, kWidth>(panel, ULNA_PANEL_START, v); });
  multiply<Arithmetic>(sums, block, first);

  if constexpr (kSame<Sum, Ints>) {
    const auto add_terms = [&](auto weighted) ULNA_LAMBDA {
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
        Words term = splat<Words>(load<uint32_t>(pixel(kRowTerms, m)));
        if constexpr (weighted) term *= header_row<Words, kWidth>(panel, ULNA_PANEL_SUM, v);
        sums[m][v] = as<Ints>(as<Words>(sums[m][v]) + term);
      });
    };
    if (block.has_row_terms) finish.type == ULNA_TYPE_FLOAT32 ? add_terms(Index<1>{}) : add_terms(Index<0>{});
  }
  const ptrdiff_t channel = block.channel, last = block.last;
  const auto words = [&](int m) ULNA_LAMBDA { return pixel(kOutput, m) + 4 * channel; };
  if (Arithmetic::kDepth == 2 && finish.type == ULNA_TYPE_INT32) return store_words(sums, last, words);
  Floats values[kHeight][kWidth];
  over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA { values[m][v] = to_floats(sums[m][v]); });
  if (finish.type != ULNA_TYPE_FLOAT32) {
    return store_bytes(values, finish, panel, last, [&](int m) ULNA_LAMBDA { return pixel(kOutput, m) + channel; });
  }
  if (block.has_row_terms) {
    over_tile<kHeight, kWidth>([&](auto m, auto v)
                                   ULNA_LAMBDA { values[m][v] *= load<float>(pixel(kRowTerms, m) + 4); });
  }
  if (finish.scaled) {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
      values[m][v] = multiply_add(values[m][v], header_row<Floats, kWidth>(panel, ULNA_PANEL_SCALE, v),
                                  header_row<Floats, kWidth>(panel, ULNA_PANEL_EXTRA, v));
    });
  }
  if (block.has_residual) {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
      const char* const from = pixel(kResidual, m) + 4 * channel + v * kVectorBytes;
      values[m][v] += load_as<float, float>(from, v + 1 == kWidth ? last : kLanes);
    });
  }
  store_floats(values, finish, panel, last, words);
}

template <class Arithmetic, int kHeight, int kWidth>
__attribute__((noinline)) void tiles(const Block& block, ptrdiff_t first, ptrdiff_t end) {
  for (; first < end; first += kHeight) tile<Arithmetic, kHeight, kWidth>(block, first);
}

// The last tile may reach beyond the pixels, where the block repeats its last one.
template <class Arithmetic, int kWidth>
void panel(const Block& block, ptrdiff_t pixels) {
  constexpr int kTall = kShape.tile_height[kWidth - 1], kShort = (kTall + 1) / 2;
  static_assert(kBlockPixels % kTall == 0);
  const ptrdiff_t rest = pixels % kTall, tall = rest > kShort ? pixels : pixels - rest;
  if (tall) tiles<Arithmetic, kTall, kWidth>(block, 0, tall);
  if (rest == 1) return tiles<Arithmetic, 1, kWidth>(block, tall, pixels);
  if (tall < pixels) tiles<Arithmetic, kShort, kWidth>(block, tall, pixels);
}

void locate(char** addresses, const Operand& operand, ptrdiff_t columns, ptrdiff_t first, ptrdiff_t count) {
  using Addresses = Vector<uintptr_t, kVectorBytes / sizeof(uintptr_t)>;
  constexpr ptrdiff_t kAtOnce = sizeof(Addresses) / sizeof(uintptr_t);
  const uintptr_t stride = columns == 1 ? operand.row : operand.column;
  const bool one_line = columns == 1 || operand.row == operand.column * columns;
  const Addresses ramp = lane_numbers<Addresses>() * stride;
  for (ptrdiff_t done = 0, y = first / columns, x = first % columns; done < count; y++, x = 0) {
    const ptrdiff_t end = one_line ? count : min(count, done + columns - x);
    Addresses next = ramp + reinterpret_cast<uintptr_t>(operand.at(y, x));
    for (; done < end; done += kAtOnce, next += stride * kAtOnce) store(addresses + done, next);
    done = end;
  }
  for (ptrdiff_t i = count; i < min<ptrdiff_t>(count + kShape.tile_height[0], kBlockPixels); i++) {
    addresses[i] = addresses[count - 1];
  }
}

template <class Arithmetic>
void convolve_with(const Call& call, Block& block) {
  const UlnaConvolve& p = call.as<UlnaConvolve>();
  const ptrdiff_t lanes_per_run = (p.run + Arithmetic::kDepth - 1) / Arithmetic::kDepth;
  const ptrdiff_t vector_bytes = packed_bytes_per_vector<Arithmetic>(p.taps.height * p.taps.width * lanes_per_run);
  const ptrdiff_t pixels = call.rows * call.columns, end = call.first_channel + call.channels;
  const ptrdiff_t group_vectors = (call.step->channels + kLanes - 1) / kLanes;
  block.run_bytes = 4 * lanes_per_run;
  for (ptrdiff_t first = 0; first < pixels; first += kBlockPixels) {
    const ptrdiff_t count = min<ptrdiff_t>(kBlockPixels, pixels - first);
    for (int i = 0; i < kOperands; i++) {
      if (i != kWeights && call.operands[i].data) locate(block.pixels[i], call.operands[i], call.columns, first, count);
    }
    for (ptrdiff_t group = 0; group < p.groups; group++) {
      block.group_input = group * p.group_input_stride;
      for (ptrdiff_t channel = call.first_channel; channel < end; channel += p.panel_vectors * kLanes) {
        const ptrdiff_t channels = min<ptrdiff_t>(p.panel_vectors * kLanes, end - channel);
        const ptrdiff_t vectors = (channels + kLanes - 1) / kLanes;
        block.panel = call.operands[kWeights].data + (group * group_vectors + channel / kLanes) * vector_bytes;
        block.ahead = block.panel + vectors * vector_bytes, block.end_of_next = block.ahead + vectors * vector_bytes;
        block.channel = group * p.group_channels + channel;
        block.last = channels - (vectors - 1) * kLanes;
        unroll<4>([&](auto i) ULNA_LAMBDA {
          if (vectors == i + 1) panel<Arithmetic, i + 1>(block, count);
        });
      }
    }
  }
}

}  // namespace

UlnaStatus convolve(const Call& call) {
  const UlnaConvolve& p = call.as<UlnaConvolve>();
  Block block;
  block.taps = p.taps;
  block.finish = finish_of(p, call.operands[kOutput].type);
  block.has_residual = call.operands[kResidual].data;
  block.has_row_terms = call.operands[kRowTerms].data;
  with_arithmetic(p.arithmetic, [&](auto tag) { convolve_with<typename decltype(tag)::Type>(call, block); });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
