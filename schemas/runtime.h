// The runtime's C interface. cffi reads this file too, without its preprocessor lines; C++ includes it in extern "C".
#pragma once
#include <stddef.h>
#include <stdint.h>

// On one architecture, a CPU that runs a tier runs those before it.
typedef enum UlnaTier {
  ULNA_TIER_PORTABLE,
  ULNA_TIER_NEON,
  ULNA_TIER_DOTPROD,
  ULNA_TIER_I8MM,
  ULNA_TIER_AVX2,
  ULNA_TIER_AVX512,
  ULNA_TIER_COUNT
} UlnaTier;

typedef enum UlnaStatus {
  ULNA_OK,
  ULNA_BAD_PROGRAM,
  ULNA_OTHER_VERSION,
  ULNA_TIER_UNAVAILABLE,
  ULNA_BAD_BUFFER,
  ULNA_OUT_OF_MEMORY,
  ULNA_INDEX_OUT_OF_RANGE,
  ULNA_DIVISION_BY_ZERO
} UlnaStatus;

// The arrays of a constant tensor. Sparse level n has its segments at ULNA_PART_SPARSE + 2n and its indices next.
typedef enum UlnaPart { ULNA_PART_DATA, ULNA_PART_SCALES, ULNA_PART_SPARSE } UlnaPart;

typedef struct UlnaBytes {
  void* data;
  size_t size;
} UlnaBytes;

// Finds an array of the model: scales as float, sparse levels as int32. It must outlive the programs that ask for it.
typedef UlnaBytes (*UlnaConstantSource)(void* model, int32_t tensor, int32_t part);

// What the programs of one interpreter share: threads, working memory, packed weights and resource variables.
// One thread uses a runtime at a time. Destroy its programs first.
typedef struct UlnaRuntime UlnaRuntime;
typedef struct UlnaProgram UlnaProgram;

const char* ulna_status_text(UlnaStatus status);
const char* ulna_tier_name(UlnaTier tier);
// Whether this build and this CPU can run the tier.
int ulna_tier_available(UlnaTier tier);
// The best available tier, capped by the environment's ULNA_ISA. ULNA_TIER_COUNT if that names no tier.
UlnaTier ulna_best_tier(void);
uint32_t ulna_format_version(void);
uint64_t ulna_hash(const void* data, size_t size, uint64_t seed);

UlnaRuntime* ulna_runtime_create(void);
void ulna_runtime_set_threads(UlnaRuntime* runtime, int threads);
void ulna_runtime_destroy(UlnaRuntime* runtime);

// Checks a program and packs its weights. `code` is not needed afterwards.
UlnaStatus ulna_program_load(UlnaRuntime* runtime, const void* code, size_t size, UlnaConstantSource source,
                             void* model, UlnaProgram** program);
// `tensors` holds the compiled graph's inputs, then its outputs. A variable tensor is an input that is also written.
UlnaStatus ulna_program_run(UlnaProgram* program, const UlnaBytes* tensors, size_t count);
// While `nanoseconds` is not null, runs use one thread and add each step's time to its entry.
void ulna_program_profile(UlnaProgram* program, uint64_t* nanoseconds);
void ulna_program_destroy(UlnaProgram* program);
