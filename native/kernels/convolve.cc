// Convolution and matrix product. Inputs arrive padded, so every pixel reads the same taps and no edge is special.
#include "native/kernels/multiply.h"

namespace ulna::ULNA_TIER {
namespace {

template <class V, int kHeight, int kWidth, class Pixel>
ULNA_INLINE void add_residual(V (&values)[kHeight][kWidth], ptrdiff_t last, const char* gains, Pixel&& pixel) {
  V factors[kWidth];
  unroll<kWidth>([&](auto v) ULNA_LAMBDA {
    const size_t size = v + 1 == kWidth ? last * sizeof(V{}[0]) : sizeof(V);
    factors[v] = __builtin_expect(!gains, true) ? splat<V>(1) : load_first<V>(gains + v * kVectorBytes, size);
  });
  const auto add = [&](auto&& last_vector) ULNA_LAMBDA {
    over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
      const V residual = v + 1 == kWidth ? last_vector(m) : load<V>(pixel(m) + v * kVectorBytes);
      values[m][v] = multiply_add(residual, factors[v], values[m][v]);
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
                          ULNA_LAMBDA { return load_afresh<Floats>(header_place<kWidth>(panel.start, row, v)); };
  Sum sums[kHeight][kWidth];
  multiply<Arithmetic>(sums, block, panel, first);

  const ptrdiff_t last = panel.channels - (kWidth - 1) * kChannelsOf<Sum>, skip = panel.channel * sizeof(Sum{}[0]);
  const auto output = [&](int m) ULNA_LAMBDA { return pixel(kOutput, m) + skip; };
  const auto store_values = [&](auto& values) ULNA_LAMBDA {
    if (finish.any(Finish::kResidual)) {
      add_residual(values, last, block.gains ? block.gains + skip : nullptr,
                   [&](int m) ULNA_LAMBDA { return pixel(kResidual, m) + skip; });
    }
    store_reals(values, finish, panel.start, last, output);
  };
  if constexpr (kChannelsOf<Sum> != kLanes) {
    store_values(sums);
  } else {
    constexpr bool kNibbles = kHasNibbles<Arithmetic>;
    if (!kNibbles && finish.any(Finish::kToBytes)) {
      if (kSame<Sum, Ints> && finish.rarely(Finish::kRowTerms)) {
        over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
          sums[m][v] = as<Sum>(as<Words>(sums[m][v]) + load<uint32_t>(pixel(kRowTerms, m)));
        });
      }
      const auto bytes = [&](int m) ULNA_LAMBDA { return pixel(kOutput, m) + panel.channel; };
      return store_bytes(sums, finish, panel.start, panel.channels, bytes);
    }
    if (!kNibbles && Arithmetic::kDepth == 2 && finish.any(Finish::kToSums)) return store_tile(sums, last, output);
    Floats values[kHeight][kWidth];
    over_tile<kHeight, kWidth>(
        [&](auto m, auto v) ULNA_LAMBDA { values[m][v] = kNibbles ? as<Floats>(sums[m][v]) : to_floats(sums[m][v]); });
    if (kNibbles || finish.rarely(Finish::kRowTerms | Finish::kScaled)) {
      if (kNibbles || finish.any(Finish::kRowTerms)) {
        unroll<kHeight>([&](auto m) ULNA_LAMBDA {
          const Floats term = splat<Floats>(load<float>(pixel(kRowTerms, m)));
          const Floats scale = splat<Floats>(load<float>(pixel(kRowTerms, m) + 4));
          unroll<kWidth>([&](auto v) ULNA_LAMBDA {
            // Inputs that are wider than bytes have no zero point left.
            if (Arithmetic::kDepth > 2) values[m][v] = multiply_add(term, header(ULNA_PANEL_SUM, v), values[m][v]);
            values[m][v] *= scale;
          });
        });
      }
      over_tile<kHeight, kWidth>([&](auto m, auto v) ULNA_LAMBDA {
        values[m][v] = multiply_add(values[m][v], header(ULNA_PANEL_SCALE, v), header(ULNA_PANEL_EXTRA, v));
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
  // Batches of four are common, and they are bound by memory unless a tile is much too tall for them.
  constexpr int kShort = kTall == 6 ? 4 : (kTall + 2 * kLeast - 1) / (2 * kLeast) * kLeast;
  static_assert(kBlockPixels % kTall == 0);
  ptrdiff_t rest = pixels % kTall;
  // Two short tiles may fit exactly where a tall one and a short one would not, as for 32, 128 or 512 pixels.
  if (rest > kLeast && rest + kTall == 2 * kShort && pixels > kTall) rest += kTall;
  const ptrdiff_t tall = rest > kShort && rest < kTall ? pixels : pixels - rest;
  if (tall) tiles<Arithmetic, kTall, kWidth>(block, 0, tall);
  if (tall >= pixels) return;
  if (rest <= kLeast) return tiles<Arithmetic, kLeast, kWidth>(block, tall, pixels);
  tiles<Arithmetic, kShort, kWidth>(block, tall, pixels);
}

template <class Arithmetic>
void widened_panel(Block& block, ptrdiff_t vectors, ptrdiff_t pixels);

// Arm's dot products share their pipes with the widening of nibbles, so many pixels are better off with a widened copy.
constexpr ptrdiff_t kWidenedBytes = ULNA_MULTIPLIES_BY_LANE ? 65 << 10 : 0, kLeastWidenedPixels = 12;

template <class Arithmetic>
ULNA_INLINE void one_panel(Block& block, ptrdiff_t vectors, ptrdiff_t pixels) {
  if constexpr (kHasNibbles<Arithmetic> && kWidenedBytes) {
    const ptrdiff_t size = vectors * (ULNA_PANEL_HEADER_ROWS * kVectorBytes + block.panel.run_bytes * kLanes);
    if (block.panel.taps == 1 && pixels >= kLeastWidenedPixels && size <= kWidenedBytes) {
      return widened_panel<Arithmetic>(block, vectors, pixels);
    }
  }
  unroll<4>([&](auto i) ULNA_LAMBDA {
    if (vectors == i + 1) all_pixels<Arithmetic, i + 1>(block, pixels);
  });
}

template <class Arithmetic>
__attribute__((noinline)) void widened_panel(Block& block, ptrdiff_t vectors, ptrdiff_t pixels) {
  Ints widened[kWidenedBytes / kVectorBytes];
  const char* from = block.panel.start;
  Ints* to = widened;
  for (; to != widened + ULNA_PANEL_HEADER_ROWS * vectors; to++, from += kVectorBytes) *to = load<Ints>(from);
  unroll<4>([&](auto i) ULNA_LAMBDA {
    constexpr int kWidth = i + 1;
    for (ptrdiff_t at = 0; vectors == kWidth && at < block.panel.run_bytes; at += 8) {
      over_tile<2, kWidth>([&](auto half, auto v)
                               ULNA_LAMBDA { *to++ = Arithmetic::template weights<half>(from + v * kVectorBytes); });
      from += kWidth * kVectorBytes;
    }
  });
  block.panel.start = reinterpret_cast<const char*>(widened);
  one_panel<typename Arithmetic::Widened>(block, vectors, pixels);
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
  block.gains = call.operands[kGains].data;
  panel.finish = finish_of(p, call.operands[kOutput].type);
  if (call.operands[kResidual].data) panel.finish.flags |= Finish::kResidual;
  if (call.operands[kRowTerms].data) panel.finish.flags |= Finish::kRowTerms;
  panel.taps = p.taps.height * p.taps.width, panel.tap_columns = p.taps.width;
  panel.run_bytes = lanes_in_run<Arithmetic>(p.run) * sizeof(typename Arithmetic::Lane);
  panel.next_column = p.taps.width > 1 ? p.taps.column_stride - panel.run_bytes : 0;
  panel.next_row =
      p.taps.height > 1 ? p.taps.row_stride - (p.taps.width - 1) * p.taps.column_stride - panel.run_bytes : 0;

  const ptrdiff_t vector_bytes = packed_bytes_per_vector<Arithmetic>(lanes_in_run<Arithmetic>(p.run), panel.taps);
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
        one_panel<Arithmetic>(block, vectors, count);
      }
    }
  }
}

}  // namespace

UlnaStatus convolve(const Call& call) {
  if (call.as<UlnaConvolve>().nibbles) return convolve_with<NibbleArithmetic<TierBytes>>(call), ULNA_OK;
  with_arithmetic(call.as<UlnaConvolve>().arithmetic,
                  [&](auto tag) { convolve_with<typename decltype(tag)::Type>(call); });
  return ULNA_OK;
}

}  // namespace ulna::ULNA_TIER
