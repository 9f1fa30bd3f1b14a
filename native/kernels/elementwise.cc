// Runs a chain of elementwise operations: picks a link for each instruction, and feeds the operands through them.
#include "native/kernels/links.h"

namespace ulna::ULNA_TIER {
namespace {

template <class T>
struct Chain : Link<T> {
  using L = Link<T>;
  using V = L::V;
  using Run = L::Run;
  static constexpr bool kSingle = L::kSingle, kHalf = sizeof(T) == 2, kFloat = kSingle || kHalf;

  // Chains of bytes and of halves have no operands of other types.
  template <class Body>
  static ULNA_INLINE void with_stored_type(UlnaType type, Body&& body) {
    if constexpr (sizeof(T) < 4) {
      body(Tag<T>{});
    } else {
      with_type(type, body);
    }
  }

  template <auto kWork>
  static constexpr Run* kDoing = L::template doing<kWork>;

  template <auto kFunction>
  static constexpr Run* kUnary = kDoing<L::template unary<kFunction>>;

  template <auto kFunction>
  static constexpr Run* kWithNumbers = kDoing<L::template with_numbers<kFunction>>;

  template <auto kFunction>
  static ULNA_INLINE Run* binary(const L& link) {
    return link.first ? kDoing<L::template with_block<kFunction>> : kDoing<L::template with_number<kFunction>>;
  }

  static ULNA_INLINE V affine(V x, V scale, V shift) { return multiply_add(x, scale, shift); }
  static ULNA_INLINE V moved(V, V other) { return other; }
  static ULNA_INLINE V difference(V x, V other) { return x - other; }
  static ULNA_INLINE V quotient(V x, V other) { return x / other; }
  static ULNA_INLINE V floor_quotient(V x, V other) { return round_down(x / other); }
  static ULNA_INLINE V least(V x, V other) { return min(other, x); }
  static ULNA_INLINE V greatest(V x, V other) { return max(other, x); }
  static ULNA_INLINE V sloped(V x, V slope) { return x < 0 ? x * slope : x; }
  static ULNA_INLINE V equal(V x, V other) { return x == other ? splat<V>(1) : V{}; }
  static ULNA_INLINE V less(V x, V other) { return x < other ? splat<V>(1) : V{}; }
  static ULNA_INLINE V less_or_equal(V x, V other) { return x <= other ? splat<V>(1) : V{}; }
  static ULNA_INLINE V square(V x) { return x * x; }
  static ULNA_INLINE V rounded(V x) { return round_even(x); }
  static ULNA_INLINE V root(V x) { return square_root(x); }
  static ULNA_INLINE V one_over_root(V x) { return inverse_root(x); }
  static ULNA_INLINE V elu(V x) { return x < 0.0f ? exp_minus_one(x) : x; }
  static ULNA_INLINE V sigmoid(V x) { return logistic(x); }
  static ULNA_INLINE V silu(V x) { return x * logistic(x); }
  static ULNA_INLINE V hard_swish(V x) { return x * splat<V>(1.0f / 6) * clamp(x + splat<V>(3), V{}, splat<V>(6)); }
  static ULNA_INLINE V absolute(V x) {
    if constexpr (kSingle) return magnitude(x);
    return x <= 0 ? V{} - x : x;
  }
  static ULNA_INLINE V whole_between(V x, V low, V high) {
    return as<V>(as<Words>(clamp(x, low, high)) | 1u) + 0x1.8p23f - 0x1.8p23f;
  }

  static ULNA_INLINE Run* for_singles(int64_t operation, L& link) {
    switch (operation) {
      case ULNA_OP_POW:
        return binary<power>(link);
      case ULNA_OP_FLOOR_DIV:
        return binary<floor_quotient>(link);
      case ULNA_OP_FLOOR_MOD:
        return binary<floor_modulo>(link);
      case ULNA_OP_FLOOR:
        return kUnary<round_down>;
      case ULNA_OP_ROUND:
        return kUnary<rounded>;
      case ULNA_OP_ROUND_AWAY:
        return kUnary<round_away>;
      case ULNA_OP_ROUND_BETWEEN:
        return kWithNumbers<whole_between>;
      case ULNA_OP_SQRT:
        return kUnary<root>;
      case ULNA_OP_RSQRT:
        return kUnary<one_over_root>;
      case ULNA_OP_EXP:
        return kUnary<exp>;
      case ULNA_OP_LOG:
        return kUnary<log>;
      case ULNA_OP_SIN:
      case ULNA_OP_COS:
        link.a = operation == ULNA_OP_COS;
        return kDoing<L::sine>;
      case ULNA_OP_TANH:
        return kUnary<tanh>;
      case ULNA_OP_ELU:
        return kUnary<elu>;
      default:
        return kUnary<gelu>;
    }
  }

  static ULNA_INLINE Run* for_floats(int64_t operation, L& link) {
    if (operation == ULNA_OP_HARD_SWISH) return kUnary<hard_swish>;
    if (operation == ULNA_OP_SILU) return kUnary<silu>;
    if (operation == ULNA_OP_LOGISTIC) return kUnary<sigmoid>;
    if constexpr (kSingle) {
      if (operation != ULNA_OP_DIV) return for_singles(operation, link);
    }
    return binary<quotient>(link);
  }

  // `type` is that of the link's first strip.
  static ULNA_INLINE Run* function_for(int64_t operation, L& link, UlnaType type) {
    Run* run = nullptr;
    if constexpr (kSingle) {
      const auto with_bytes = [&]<class Byte>(Tag<Byte>) ULNA_LAMBDA {
        if (operation == ULNA_OP_MUL) run = kDoing<L::template with_block<kMultiply, Byte>>;
        if (operation == ULNA_OP_ADD_SCALED) run = kDoing<L::template add_scaled<Byte>>;
      };
      if (type == ULNA_TYPE_INT8) with_bytes(Tag<int8_t>{});
      if (type == ULNA_TYPE_UINT8) with_bytes(Tag<uint8_t>{});
      if (run) return run;
    }
    switch (operation) {
      case ULNA_OP_LOAD:
        with_stored_type(type, [&]<class Stored>(Tag<Stored>) { run = kDoing<L::template load_block<Stored>>; });
        return run;
      case ULNA_OP_SAVE:
        return kDoing<L::save>;
      case ULNA_OP_AFFINE:
        return kWithNumbers<affine>;
      case ULNA_OP_CLAMP:
        return kWithNumbers<clamp<V>>;
      case ULNA_OP_ADD_SCALED:
        return kDoing<L::template add_scaled<T>>;
      case ULNA_OP_SELECT:
        return kDoing<L::select>;
      case ULNA_OP_MOVE:
        return binary<moved>(link);
      case ULNA_OP_ADD:
        return binary<kAdd>(link);
      case ULNA_OP_SUB:
        return binary<difference>(link);
      case ULNA_OP_MUL:
        return binary<kMultiply>(link);
      case ULNA_OP_MIN:
        return binary<least>(link);
      case ULNA_OP_MAX:
        return binary<greatest>(link);
      case ULNA_OP_PRELU:
        return binary<sloped>(link);
      case ULNA_OP_EQUAL:
        return binary<equal>(link);
      case ULNA_OP_LESS:
        return binary<less>(link);
      case ULNA_OP_LESS_EQUAL:
        return binary<less_or_equal>(link);
      case ULNA_OP_ABS:
        return kUnary<absolute>;
      case ULNA_OP_SQUARE:
        return kUnary<square>;
      default:
        if constexpr (kFloat) {
          return for_floats(operation, link);
        } else {
          link.a = static_cast<T>(operation);
          return L::one_by_one;
        }
    }
  }

  static ULNA_INLINE T number(int64_t bits) {
    if constexpr (kFloat) return static_cast<T>(float_of(bits));
    return static_cast<T>(bits);
  }

  static UlnaStatus compute(const Call& call) {
    const auto* const instructions = reinterpret_cast<const UlnaInstruction*>(call.parameters + 1);
    const int operands = static_cast<int>(call.step->operands), length = static_cast<int>(call.step->parameters) / 3;
    Line lines[ULNA_MAX_OPERANDS];
    typename L::Block temporaries[ULNA_TEMPORARIES];
    Strip saved[ULNA_TEMPORARIES];
    // The chain starts with a load. One that has none starts with whatever a temporary holds.
    L* const links = static_cast<L*>(__builtin_alloca((length + 2) * sizeof(L)));
    L* link = links;
    UlnaStatus (*start)(const L*, size_t) = L::template start<T>;
    const auto source = [&](int64_t place) ULNA_LAMBDA -> const Strip* {
      if (place >= ULNA_TEMPORARIES) return &lines[place - ULNA_TEMPORARIES].strip;
      return &(saved[place] = {reinterpret_cast<char*>(temporaries[place]), 0});
    };
    if (instructions[0].operation != ULNA_OP_LOAD) *link++ = {nullptr, source(0)};
    for (const UlnaInstruction* next = instructions; next != instructions + length; next++, link++) {
      const auto [operation, a, b] = *next;
      UlnaType type = ULNA_TYPE_COUNT;
      *link = {nullptr, nullptr, nullptr, number(a), number(b)};
      if (operation < ULNA_OP_ABS && operation != ULNA_OP_AFFINE && operation != ULNA_OP_CLAMP && a >= 0) {
        link->first = source(a);
        if (a >= ULNA_TEMPORARIES) type = call.operands[a - ULNA_TEMPORARIES].type;
      }
      if (operation == ULNA_OP_SELECT) link->second = source(b);
      if (link == links) {
        with_stored_type(type, [&]<class Stored>(Tag<Stored>) { start = L::template start<Stored>; });
      } else {
        link->run = function_for(operation, *link, type);
      }
    }
    with_stored_type(call.operands[0].type, [&]<class Stored>(Tag<Stored>) {
      if constexpr (kSingle || !kSame<Stored, Half>) link->run = L::template end<Stored>;
      if constexpr (kSingle && sizeof(Stored) == 1) {
        if (instructions[length - 1].operation == ULNA_OP_AFFINE) (--link)->run = L::template scaled_end<Stored>;
      }
    });
    link->first = &lines[0].strip;

    int widest = 1;
    for (int i = 0; i < operands; i++) widest = max(widest, kTypeBytes[call.operands[i].type]);
    const ptrdiff_t most = kStripBytes >> __builtin_ctz(widest);
    for (int i = 0; i < operands; i++) lines[i].open(call, i, most);
    for (ptrdiff_t left = call.rows * call.columns * call.channels, count; left; left -= count) {
      count = left;
      for (int i = 0; i < operands; i++) count = min(count, lines[i].reach(most));
      count = count >= L::kBlock ? count & -L::kBlock : min<ptrdiff_t>(left, L::kBlock);
      for (int i = 1; i < operands; i++) lines[i].read(count, L::kBlock);
      const UlnaStatus status = lines[0].write(count, L::kBlock, [&] { return start(links, count); });
      if (status) return status;
    }
    return ULNA_OK;
  }
};

}  // namespace

UlnaStatus elementwise(const Call& call) {
  switch (call.parameters[0]) {
    case ULNA_TYPE_FLOAT32:
      return Chain<float>::compute(call);
    case ULNA_TYPE_INT32:
      return Chain<int32_t>::compute(call);
    case ULNA_TYPE_INT64:
      return Chain<int64_t>::compute(call);
    case ULNA_TYPE_INT8:
      return Chain<int8_t>::compute(call);
#if ULNA_HAS_HALF_ARITHMETIC
    case ULNA_TYPE_FLOAT16:
      return Chain<_Float16>::compute(call);
#endif
    case ULNA_TYPE_UINT8:
      return Chain<uint8_t>::compute(call);
    default:
      return ULNA_BAD_PROGRAM;
  }
}

}  // namespace ulna::ULNA_TIER
