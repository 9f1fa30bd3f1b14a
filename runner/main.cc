// ulna-run: runs precompiled layers on a device that has neither Python nor TFLite.
//
//   ulna-run BUNDLE OUTPUT THREADS SECONDS [front|back|odd]
//
// A bundle is a run of jobs, in little-endian 64-bit words. A blob is its length, then its bytes, padded to a word.
//   job      ulna_format_version(); count, programs; count, runs; the first of the runs that are repeated for timing
//   program  count, then tensor, part and blob for each constant; count, then a mask of tiers and a blob for each code
//   run      program; count, a blob for each input; count, the size of each output
// OUTPUT receives every run's outputs, and stdout a line of JSON for each job. `front` and `back` put an unmapped page
// at that end of every tensor, so that a stray access stops the program. `odd` starts each at an odd address.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "native/runtime/program.h"

namespace {

using ulna::Array;

constexpr size_t kMostSamples = 100'000;
enum class Guard { kNone, kFront, kBack, kOdd } guard = Guard::kNone;

void Require(bool holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "ulna-run: %s\n", otherwise);
  fflush(stdout);
  _exit(1);
}

void Require(UlnaStatus status) { Require(status == ULNA_OK, ulna_status_text(status)); }

class Reader {
 public:
  Reader(char* data, size_t size) : next_(data), left_(size) {}
  bool done() const { return left_ == 0; }

  uint64_t Word() {
    uint64_t word;
    memcpy(&word, Take(sizeof(word)), sizeof(word));
    return word;
  }
  size_t Count() {
    const uint64_t count = Word();
    Require(count <= left_, "the bundle is truncated");
    return count;
  }
  UlnaBytes Blob() {
    const size_t size = Count();
    return {Take(ulna::round_up(size, sizeof(uint64_t))), size};
  }

 private:
  char* Take(size_t size) {
    Require(size <= left_, "the bundle is truncated");
    next_ += size, left_ -= size;
    return next_ - size;
  }

  char* next_;
  size_t left_;
};

// Items that come with their count, and are destroyed with the list.
template <typename T>
struct List {
  ~List() {
    for (T& item : *this) item.~T();
  }
  void Allocate(size_t count) { Require(items.allocate(size = count), "out of memory"); }
  T* begin() const { return items.data(); }
  T* end() const { return items.data() + size; }

  Array<T> items;
  size_t size = 0;
};

// Memory of its own for one tensor, as a host would give.
struct Tensor {
  ~Tensor() { mapping.data ? void(munmap(mapping.data, mapping.size)) : free(bytes.data); }

  void Allocate(size_t size) {
    bytes.size = size;
    if (guard == Guard::kNone) return Require(posix_memalign(&bytes.data, ULNA_ALIGNMENT, size) == 0, "out of memory");
    const size_t page = sysconf(_SC_PAGESIZE), inside = ulna::round_up(size + (guard == Guard::kOdd), page);
    mapping = {mmap(nullptr, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), inside + 2 * page};
    Require(mapping.data != MAP_FAILED, "out of memory");
    char* const start = static_cast<char*>(mapping.data) + page;
    Require(!inside || mprotect(start, inside, PROT_READ | PROT_WRITE) == 0, "out of memory");
    bytes.data = guard == Guard::kFront ? start : start + inside - (guard == Guard::kOdd ? size | 1 : size);
  }
  void Fill(UlnaBytes source) {
    Allocate(source.size);
    memcpy(bytes.data, source.data, source.size);
  }

  UlnaBytes bytes, mapping;
};

struct Constant {
  int64_t tensor, part;
  Tensor array;
};

struct Program {
  ~Program() { ulna_program_destroy(loaded); }

  void Load(Reader& reader, UlnaRuntime* runtime, UlnaTier tier) {
    constants.Allocate(reader.Count());
    for (Constant& constant : constants) {
      constant.tensor = reader.Word();
      constant.part = reader.Word();
      constant.array.Fill(reader.Blob());
    }
    for (size_t left = reader.Count(); left; --left) {
      const bool serves = reader.Word() >> tier & 1;
      const UlnaBytes code = reader.Blob();
      if (serves && !loaded) Require(ulna_program_load(runtime, code.data, code.size, Find, this, &loaded));
    }
    Require(loaded, "the bundle has no program for this CPU");
  }

  static UlnaBytes Find(void* program, int32_t tensor, int32_t part) {
    for (const Constant& constant : static_cast<Program*>(program)->constants) {
      if (constant.tensor == tensor && constant.part == part) return constant.array.bytes;
    }
    return {};
  }

  List<Constant> constants;
  UlnaProgram* loaded;
};

struct Run {
  void Read(Reader& reader, const List<Program>& programs) {
    const uint64_t index = reader.Word();
    Require(index < programs.size, "the bundle is damaged");
    program = programs.items[index].loaded;
    inputs.Allocate(reader.Count());
    for (Tensor& input : inputs) input.Fill(reader.Blob());
    outputs.Allocate(reader.Count());
    for (Tensor& output : outputs) output.Allocate(reader.Word());
    operands.Allocate(inputs.size + outputs.size);
    UlnaBytes* next = operands.begin();
    for (const Tensor& input : inputs) *next++ = input.bytes;
    for (const Tensor& output : outputs) *next++ = output.bytes;
  }
  void Execute() const { Require(ulna_program_run(program, operands.begin(), operands.size)); }

  UlnaProgram* program;
  List<Tensor> inputs, outputs;
  List<UlnaBytes> operands;
};

void Time(const Run* first, const Run* end, double seconds, UlnaTier tier) {
  List<uint64_t> samples;
  samples.Allocate(seconds > 0 ? kMostSamples : 1);
  size_t count = 0;
  const uint64_t begun = ulna::nanoseconds_now();
  for (uint64_t now = begun; count < samples.size && (count == 0 || now - begun < seconds * 1e9);) {
    const uint64_t start = now;
    for (const Run* run = first; run != end; ++run) run->Execute();
    samples.items[count++] = (now = ulna::nanoseconds_now()) - start;
  }
  qsort(samples.begin(), count, sizeof(uint64_t), [](const void* a, const void* b) {
    const uint64_t left = *static_cast<const uint64_t*>(a), right = *static_cast<const uint64_t*>(b);
    return (left > right) - (left < right);
  });
  printf("{\"tier\": \"%s\", \"runs\": %zu, \"p50_ms\": %.6f, \"p99_ms\": %.6f}\n", ulna_tier_name(tier), count,
         samples.items[count / 2] / 1e6, samples.items[count * 99 / 100] / 1e6);
  fflush(stdout);
}

void RunJob(Reader& reader, UlnaRuntime* runtime, double seconds, FILE* output) {
  const UlnaTier tier = ulna_best_tier();
  Require(tier != ULNA_TIER_COUNT, "ULNA_ISA names no tier");
  Require(reader.Word() == ulna_format_version(), "the bundle is of another format version");
  List<Program> programs;
  programs.Allocate(reader.Count());
  for (Program& program : programs) program.Load(reader, runtime, tier);
  List<Run> runs;
  runs.Allocate(reader.Count());
  for (Run& run : runs) {
    run.Read(reader, programs);
    run.Execute();
    for (const Tensor& result : run.outputs) {
      Require(fwrite(result.bytes.data, 1, result.bytes.size, output) == result.bytes.size, "cannot write the outputs");
    }
  }
  const uint64_t first_timed = reader.Word();
  Require(first_timed <= runs.size, "the bundle is damaged");
  Time(runs.begin() + first_timed, runs.end(), seconds, tier);
}

}  // namespace

int main(int count, char** arguments) {
  Require(count == 5 || count == 6, "usage: ulna-run BUNDLE OUTPUT THREADS SECONDS [front|back|odd]");
  if (count == 6) guard = *arguments[5] == 'f' ? Guard::kFront : *arguments[5] == 'o' ? Guard::kOdd : Guard::kBack;
  const int file = open(arguments[1], O_RDONLY);
  const off_t size = lseek(file, 0, SEEK_END);
  void* const bundle = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  Require(bundle != MAP_FAILED, "cannot read the bundle");
  FILE* const output = fopen(arguments[2], "wb");
  Require(output, "cannot write the outputs");
  for (Reader reader(static_cast<char*>(bundle), size); !reader.done();) {
    UlnaRuntime* const runtime = ulna_runtime_create();
    Require(runtime, "out of memory");
    ulna_runtime_set_threads(runtime, atoi(arguments[3]));
    RunJob(reader, runtime, atof(arguments[4]), output);
    ulna_runtime_destroy(runtime);
  }
  Require(fclose(output) == 0, "cannot write the outputs");
}
