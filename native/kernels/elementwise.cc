// Runs a chain of elementwise operations on a block of vectors that stays in registers, so that a chain costs one pass
// over memory and one dispatch for each operation and block.
#include "native/isa/math.h"
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {
namespace {

// A block's vectors follow each other along the channels or, where those are few, along the columns.
struct Place {
  ptrdiff_t y, x, channel;
  bool along_columns;
  ptrdiff_t vectors, count, last_count;

  ULNA_INLINE char* start(const Operand& operand) const { return operand.at(y, x) + channel * operand.channel; }
  ULNA_INLINE ptrdiff_t step(const Operand& operand) const {
    return along_columns ? operand.column : kLanes * operand.channel;
  }
  ULNA_INLINE ptrdiff_t elements(ptrdiff_t vector) const { return vector + 1 == vectors ? last_count : count; }
};

// Calls body(vector, address, elements) for the vectors that exist.
template <class Body>
ULNA_INLINE void each_vector(const Place& place, const Operand& operand, Body&& body) {
  char* at = place.start(operand);
  const ptrdiff_t step = place.step(operand);
  for (ptrdiff_t i = 0; i < place.vectors; i++, at += step) body(i, at, place.elements(i));
}

template <class T, class Stored>
ULNA_INLINE auto stored_form(Vector<T> x) {
  if constexpr (kSame<T, float> && sizeof(Stored) < 4) {
    constexpr float kLow = kSame<Stored, uint8_t> ? 0 : -(1 << (8 * sizeof(Stored) - 1));
    const Floats bounded = clamp(x, floats(kLow), floats(kLow + (1 << 8 * sizeof(Stored)) - 1));
    return __builtin_convertvector(round_to_int(bounded), Vector<Stored>);
  } else {
    return __builtin_convertvector(x, Vector<Stored>);
  }
}

template <class T>
struct Chain {
  using V = Vector<T>;
  static constexpr bool kFloat = kSame<T, float>;
  static constexpr int kBlock = kFloat ? kShape.chain_vectors : 4;
  using Block = V[kBlock];

  static ULNA_INLINE V number(int64_t bits) { return kFloat ? splat<V>(float_of(bits)) : splat<V>(bits); }

  // Edges and odd strides go through memory, out of line, which keeps the common case short.
  static __attribute__((noinline)) void load_any(V* to, const Place& place, const Operand& operand) {
    for (ptrdiff_t i = place.vectors; i < kBlock; i++) to[i] = V{};
    with_type(operand.type, [&](auto tag) {
      using Stored = typename decltype(tag)::Type;
      const ptrdiff_t stride = operand.channel;
      each_vector(place, operand, [&](ptrdiff_t i, const char* from, ptrdiff_t count) ULNA_LAMBDA {
        if (stride == sizeof(Stored)) return void(to[i] = load_as<T, Stored>(from, count));
        if (stride == 0) return void(to[i] = splat<V>(load_as<T, Stored>(from, 1)[0]));
        Stored gathered[kLanes] = {};
        for (ptrdiff_t lane = 0; lane < count; lane++) gathered[lane] = load<Stored>(from + lane * stride);
        to[i] = load_as<T, Stored>(gathered);
      });
    });
  }

  static __attribute__((noinline)) void store_any(const V* from, const Place& place, const Operand& operand) {
    with_type(operand.type, [&](auto tag) {
      using Stored = typename decltype(tag)::Type;
      if constexpr (!kSame<Stored, Half>) {
        const ptrdiff_t stride = operand.channel;
        each_vector(place, operand, [&](ptrdiff_t i, char* to, ptrdiff_t count) ULNA_LAMBDA {
          const auto stored = stored_form<T, Stored>(from[i]);
          if (stride == sizeof(Stored)) return store_first(to, stored, count * sizeof(Stored));
          for (ptrdiff_t lane = 0; lane < count; lane++) store<Stored>(to + lane * stride, stored[lane]);
        });
      }
    });
  }

  static ULNA_INLINE bool is_plain(const Place& place, const Operand& operand) {
    return place.vectors == kBlock && place.last_count == kLanes && operand.channel == kTypeBytes[operand.type];
  }

  static ULNA_INLINE void load_block(Block& x, Block& spare, const Place& place, const Operand& operand) {
    const char* from = place.start(operand);
    const ptrdiff_t step = place.step(operand);
    const auto read = [&](auto tag) ULNA_LAMBDA {
      unroll<kBlock>([&](auto i) ULNA_LAMBDA { x[i] = load_as<T, typename decltype(tag)::Type>(from), from += step; });
    };
    constexpr UlnaType kOwn = kFloat ? ULNA_TYPE_FLOAT32 : sizeof(T) == 4 ? ULNA_TYPE_INT32 : ULNA_TYPE_INT64;
    if (is_plain(place, operand)) {
      if (operand.type == kOwn) return read(Tag<T>{});
      if (operand.type == ULNA_TYPE_UINT8) return read(Tag<uint8_t>{});
      if (operand.type == ULNA_TYPE_INT8) return read(Tag<int8_t>{});
    } else if (operand.channel == 0 && operand.type == kOwn && (step == 0 || place.vectors == kBlock)) {
      return unroll<kBlock>([&](auto i) ULNA_LAMBDA { x[i] = splat<V>(load<T>(from)), from += step; });
    }
    load_any(spare, place, operand);
    unroll<kBlock>([&](auto i) ULNA_LAMBDA { x[i] = spare[i]; });
  }

  static ULNA_INLINE void store_block(Block& x, Block& spare, const Place& place, const Operand& operand) {
    if constexpr (kFloat) {
      char* to = place.start(operand);
      const ptrdiff_t step = place.step(operand);
      const auto write_bytes = [&](auto tag) ULNA_LAMBDA {
        unroll<kBlock / 4>([&](auto group) ULNA_LAMBDA {
          const auto part = [&](int i) ULNA_LAMBDA { return round_to_int(min(floats(256), x[4 * group + i])); };
          const Bytes bytes = narrow(tag, part(0), part(1), part(2), part(3));
          if (step == kLanes) return store(to, bytes), void(to += kVectorBytes);
          unroll<4>([&](auto i) ULNA_LAMBDA { store(to, slice<i * kLanes, kLanes>(bytes)), to += step; });
        });
      };
      if (is_plain(place, operand)) {
        if (operand.type == ULNA_TYPE_UINT8) return write_bytes(Tag<uint8_t>{});
        if (operand.type == ULNA_TYPE_INT8) return write_bytes(Tag<int8_t>{});
        if (operand.type == ULNA_TYPE_FLOAT32)
          return unroll<kBlock>([&](auto i) ULNA_LAMBDA { store(to, x[i]), to += step; });
      }
    }
    unroll<kBlock>([&](auto i) ULNA_LAMBDA { spare[i] = x[i]; });
    store_any(spare, place, operand);
  }

  static T integer_operation(int64_t operation, T a, T b) {
    if (operation == ULNA_OP_POW) {
      uint64_t result = 1;
      for (uint64_t base = a; b > 0; b /= 2, base *= base) result *= b % 2 ? base : 1;
      return static_cast<T>(result);
    }
    // Dividing the most negative number by -1 would trap.
    if (b == -1) return operation == ULNA_OP_FLOOR_MOD ? 0 : static_cast<T>(0 - static_cast<uint64_t>(a));
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    if (operation == ULNA_OP_FLOOR_MOD) return a % b + (rounded_up ? b : 0);
    return a / b - (operation == ULNA_OP_FLOOR_DIV && rounded_up);
  }

  // Operations that are long or rare. False for an integer divided by zero.
  static __attribute__((noinline)) bool in_memory(int64_t operation, V* x, const V* other, const Place& place) {
    for (ptrdiff_t i = 0; i < place.vectors; i++) {
      if constexpr (kFloat) {
        if (operation == ULNA_OP_POW) x[i] = power(x[i], other[i]);
        if (operation == ULNA_OP_FLOOR_DIV) x[i] = round_down(x[i] / other[i]);
        if (operation == ULNA_OP_FLOOR_MOD) x[i] = floor_modulo(x[i], other[i]);
        if (operation == ULNA_OP_LOG) x[i] = log(x[i]);
        if (operation == ULNA_OP_SIN || operation == ULNA_OP_COS) x[i] = sine(x[i], operation == ULNA_OP_COS);
      } else {
        for (ptrdiff_t lane = 0; lane < place.elements(i); lane++) {
          if (operation != ULNA_OP_POW && other[i][lane] == 0) return false;
          x[i][lane] = integer_operation(operation, x[i][lane], other[i][lane]);
        }
      }
    }
    return true;
  }

  template <class Apply>
  static ULNA_INLINE void float_function(int64_t operation, Apply&& apply) {
    switch (operation) {
      case ULNA_OP_FLOOR:
        return apply(round_down);
      case ULNA_OP_ROUND:
        return apply([](V v) ULNA_LAMBDA { return round_even(v); });
      case ULNA_OP_ROUND_AWAY:
        return apply(round_away);
      case ULNA_OP_TRUNCATE:
        return apply(truncate);
      case ULNA_OP_SQRT:
        return apply([](V v) ULNA_LAMBDA { return square_root(v); });
      case ULNA_OP_RSQRT:
        return apply([](V v) ULNA_LAMBDA { return 1.0f / square_root(v); });
      case ULNA_OP_EXP:
        return apply(exp);
      case ULNA_OP_TANH:
        return apply(tanh);
      case ULNA_OP_ELU:
        return apply([](V v) ULNA_LAMBDA { return v < 0.0f ? exp_minus_one(v) : v; });
      case ULNA_OP_LOGISTIC:
        return apply(logistic);
      case ULNA_OP_SILU:
        return apply([](V v) ULNA_LAMBDA { return v * logistic(v); });
      case ULNA_OP_HARD_SWISH:
        return apply(
            [](V v) ULNA_LAMBDA { return v * clamp(multiply_add(v, floats(1.0f / 6), floats(0.5f)), V{}, floats(1)); });
      default:
        return apply(gelu);
    }
  }

  static ULNA_INLINE bool run_block(const Walk& walk, const Place& place, const UlnaInstruction* first,
                                    const UlnaInstruction* end) {
    Block x = {}, temporaries[ULNA_TEMPORARIES], spare, spare_other;
    const V one = splat<V>(1);
    for (const UlnaInstruction* next = first; next != end; next++) {
      const int64_t operation = next->operation, a = next->a;
      const auto each = [&](auto&& body) ULNA_LAMBDA { unroll<kBlock>([&](auto i) ULNA_LAMBDA { x[i] = body(i); }); };
      const auto unary = [&](auto&& f) ULNA_LAMBDA { each([&](int i) ULNA_LAMBDA { return f(x[i]); }); };
      const auto binary = [&](auto&& f) ULNA_LAMBDA {
        if (a >= 0) return each([&, other = temporaries[a]](int i) ULNA_LAMBDA { return f(x[i], other[i]); });
        unary([&, other = number(next->b)](V v) ULNA_LAMBDA { return f(v, other); });
      };
      switch (operation) {
        case ULNA_OP_LOAD:
          load_block(x, spare, place, walk.operands[a]);
          break;
        case ULNA_OP_SAVE:
          each([&](int i) ULNA_LAMBDA { return temporaries[a][i] = x[i]; });
          break;
        case ULNA_OP_AFFINE:
          unary([scale = number(a), shift = number(next->b)](V v)
                    ULNA_LAMBDA { return multiply_add(v, scale, shift); });
          break;
        case ULNA_OP_CLAMP:
          unary([low = number(a), high = number(next->b)](V v) ULNA_LAMBDA { return clamp(v, low, high); });
          break;
        case ULNA_OP_ADD_SCALED:
          each([&, scale = number(next->b)](int i)
                   ULNA_LAMBDA { return multiply_add(temporaries[a][i], scale, x[i]); });
          break;
        case ULNA_OP_SELECT:
          each([&](int i) ULNA_LAMBDA { return x[i] != 0 ? temporaries[a][i] : temporaries[next->b][i]; });
          break;
        case ULNA_OP_MOVE:
          binary([](V, V w) ULNA_LAMBDA { return w; });
          break;
        case ULNA_OP_ADD:
          binary(kAdd);
          break;
        case ULNA_OP_SUB:
          binary([](V v, V w) ULNA_LAMBDA { return v - w; });
          break;
        case ULNA_OP_MUL:
          binary(kMultiply);
          break;
        case ULNA_OP_MIN:
          binary([](V v, V w) ULNA_LAMBDA { return min(w, v); });
          break;
        case ULNA_OP_MAX:
          binary([](V v, V w) ULNA_LAMBDA { return max(w, v); });
          break;
        case ULNA_OP_PRELU:
          binary([](V v, V w) ULNA_LAMBDA { return v < 0 ? v * w : v; });
          break;
        case ULNA_OP_EQUAL:
          binary([&](V v, V w) ULNA_LAMBDA { return v == w ? one : V{}; });
          break;
        case ULNA_OP_LESS:
          binary([&](V v, V w) ULNA_LAMBDA { return v < w ? one : V{}; });
          break;
        case ULNA_OP_LESS_EQUAL:
          binary([&](V v, V w) ULNA_LAMBDA { return v <= w ? one : V{}; });
          break;
        case ULNA_OP_ABS:
          unary([](V v) ULNA_LAMBDA { return v <= 0 ? V{} - v : v; });
          break;
        case ULNA_OP_SQUARE:
          unary([](V v) ULNA_LAMBDA { return v * v; });
          break;
        case ULNA_OP_DIV:
          if constexpr (kFloat) {
            binary([](V v, V w) ULNA_LAMBDA { return v / w; });
            break;
          }
          [[fallthrough]];
        case ULNA_OP_POW:
        case ULNA_OP_FLOOR_DIV:
        case ULNA_OP_FLOOR_MOD:
        case ULNA_OP_LOG:
        case ULNA_OP_SIN:
        case ULNA_OP_COS:
          unroll<kBlock>([&](auto i) ULNA_LAMBDA { spare[i] = x[i], spare_other[i] = number(next->b); });
          if (!in_memory(operation, spare, a < 0 ? spare_other : temporaries[a], place)) return false;
          each([&](int i) ULNA_LAMBDA { return spare[i]; });
          break;
        default:
          if constexpr (kFloat) float_function(operation, unary);
      }
    }
    store_block(x, spare, place, walk.operands[0]);
    return true;
  }

  static UlnaStatus run(const Call& call) {
    const Walk walk(call, static_cast<int>(call.step->operands));
    const auto* first = reinterpret_cast<const UlnaInstruction*>(call.parameters + 1);
    const auto* end = reinterpret_cast<const UlnaInstruction*>(call.parameters + call.step->parameters);
    const ptrdiff_t vectors = (walk.channels + kLanes - 1) / kLanes;
    const auto blocks = [](ptrdiff_t count) { return (count + kBlock - 1) / kBlock; };
    Place place;
    place.along_columns = blocks(walk.columns) * vectors < blocks(vectors) * walk.columns;
    const ptrdiff_t columns_at_once = place.along_columns ? kBlock : 1,
                    channels_at_once = kBlock * kLanes / columns_at_once;
    for (place.y = 0; place.y < walk.rows; place.y++) {
      for (place.x = 0; place.x < walk.columns; place.x += columns_at_once) {
        for (place.channel = 0; place.channel < walk.channels; place.channel += channels_at_once) {
          const ptrdiff_t channels = min(channels_at_once, walk.channels - place.channel);
          place.vectors =
              place.along_columns ? min(columns_at_once, walk.columns - place.x) : (channels + kLanes - 1) / kLanes;
          place.count = min<ptrdiff_t>(channels, kLanes);
          place.last_count = (channels - 1) % kLanes + 1;
          if (!run_block(walk, place, first, end)) return ULNA_DIVISION_BY_ZERO;
        }
      }
    }
    return ULNA_OK;
  }
};

}  // namespace

UlnaStatus elementwise(const Call& call) {
  if (call.parameters[0] == ULNA_TYPE_FLOAT32) return Chain<float>::run(call);
  return call.parameters[0] == ULNA_TYPE_INT32 ? Chain<int32_t>::run(call) : Chain<int64_t>::run(call);
}

}  // namespace ulna::ULNA_TIER
