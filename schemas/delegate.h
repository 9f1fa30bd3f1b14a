// What the delegate and its Python side share. cffi reads this file too; C++ includes it in extern "C".
//
// A plan tells the delegate which nodes to claim and what to run for them. It comes from a converted model's
// metadata or from the compiler, as little-endian 32-bit words. A list is its length in words, then those words;
// a 64-bit value is its low word, then its high word; a shape is its rank, then its sizes.
//
//   plan       ULNA_PLAN_MAGIC, ULNA_PLAN_VERSION, ulna_format_version(), 64-bit ulna_hash of the rest,
//              list of programs (each padded to 8 bytes), list of option masks,
//              number of subgraphs, subgraphs, number of partitions, partitions
//   mask       builtin code, 64 bits that mark the bytes of its options struct that the compiler reads
//   subgraph   64-bit ulna_fingerprint, list of (tensor, targets as in a variant, 64-bit ulna_hash) for constants
//              whose values were read in compiling for those targets
//   partition  subgraph, then lists: claimed nodes, borrowed nodes (constants and variable handles that another
//              partition or the host holds), the host's outputs, program inputs, program outputs;
//              number of variants, variants
//   variant    a bit for each target it serves, list of input shapes, list of output shapes, program offset and size
#pragma once
#include <stdbool.h>

#include "schemas/runtime.h"
#include "schemas/tflite_abi.h"

enum { ULNA_PLAN_MAGIC = 0x414E4C55, ULNA_PLAN_VERSION = 1 };

typedef enum UlnaPlanStatus {
  ULNA_PLAN_CURRENT,
  ULNA_PLAN_ABSENT,
  ULNA_PLAN_DAMAGED,
  ULNA_PLAN_OTHER_VERSION,
  ULNA_PLAN_STALE,
  ULNA_PLAN_OTHER_PARTITIONS,
  ULNA_PLAN_OUT_OF_MEMORY
} UlnaPlanStatus;

typedef enum UlnaSeverity {
  ULNA_LOG_DEBUG,
  ULNA_LOG_INFO,
  ULNA_LOG_WARNING,
  ULNA_LOG_ERROR,
  ULNA_LOG_NONE
} UlnaSeverity;

// Flags. A target is a tier with a precision, numbered `tier + ULNA_TIER_COUNT * precision`.
typedef enum UlnaPrecision { ULNA_PRECISION_DIRECT = 1, ULNA_PRECISION_HALF = 2 } UlnaPrecision;

typedef struct UlnaOptions {
  UlnaTier tier;
  int32_t target;
  UlnaSeverity severity;
  // 0 follows the interpreter.
  int32_t threads;
  int32_t first_node;
  int32_t last_node;
  // Not 0 when one of our tools watches the compiler: the key under which Python keeps its recorder.
  int32_t recorder;
  bool forbid_fallback;
  bool profile;
  bool dump_outputs;
  char dot_path[4096];
} UlnaOptions;

// The host shows its nodes only during the delegate's Prepare, so later compiles work from copies.
typedef struct UlnaNodeCopy {
  int32_t index;
  TfLiteNode node;
  TfLiteRegistration registration;
} UlnaNodeCopy;

// A call to the compiler, which answers with a plan, or with None and a reason in `error`.
typedef struct UlnaRequest {
  const UlnaOptions* options;
  // To plan a model: every subgraph, and what became of its stored plan.
  TfLiteContext* const* contexts;
  size_t context_count;
  UlnaPlanStatus stored;
  // To compile a partition for its inputs' present shapes: `contexts` holds its subgraph alone.
  size_t partition;
  const UlnaNodeCopy* nodes;
  size_t node_count;
  const int32_t* inputs;
  size_t input_count;
  const int32_t* outputs;
  size_t output_count;
  // The compiler may set this, to have the program's steps timed.
  uint64_t* nanoseconds;
  char error[400];
} UlnaRequest;

// Hashes a subgraph's wiring, types, constant shapes, quantization, sparsity and options, alike on every host.
// `masks` is a plan's list of option masks. The context must be one that a delegate may inspect.
uint64_t ulna_fingerprint(TfLiteContext* context, const int32_t* masks, size_t mask_words);
const char* ulna_plan_status_text(UlnaPlanStatus status);
// Writes one line to stderr if the options ask for that severity.
void ulna_log(const UlnaOptions* options, UlnaSeverity severity, const char* text);
