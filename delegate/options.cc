#include "delegate/options.h"

#include <strings.h>

namespace ulna::delegate {
namespace {

constexpr int32_t kMaxThreads = 64;

struct Parser {
  UlnaOptions& options;
  const char* key = nullptr;
  const char* value = nullptr;
  Text ignored;
  bool fast_math = true, halves = false;

  bool Is(const char* word) const { return strcasecmp(value, word) == 0; }

  bool Ignore(const char* what) {
    ignored.Add(ignored.empty() ? "%s" : ", %s", what);
    return true;
  }

  bool Flag(bool& flag) const {
    flag = Is("1") || Is("true") || Is("yes") || Is("on");
    return flag || Is("0") || Is("false") || Is("no") || Is("off");
  }

  bool Number(int32_t& number, int32_t largest = INT32_MAX) const {
    char* end;
    const long long parsed = strtoll(value, &end, 10);
    number = static_cast<int32_t>(parsed);
    return end != value && *end == 0 && parsed >= 0 && parsed <= largest;
  }

  bool Severity() {
    if (Is("trace") || Is("debug"))
      options.severity = ULNA_LOG_DEBUG;
    else if (Is("info"))
      options.severity = ULNA_LOG_INFO;
    else if (Is("warning"))
      options.severity = ULNA_LOG_WARNING;
    else if (Is("error"))
      options.severity = ULNA_LOG_ERROR;
    else if (Is("fatal"))
      options.severity = ULNA_LOG_NONE;
    else
      return false;
    return true;
  }

  bool DotPath() {
    if (*value == 0 || strlen(value) >= sizeof(options.dot_path)) return false;
    strcpy(options.dot_path, value);
    return true;
  }

  // The list is in order of preference, so the first CPU backend decides.
  bool Backends() {
    bool chosen = false;
    for (const char* next = value; *(next += strspn(next, ", "));) {
      const size_t length = strcspn(next, ", ");
      const auto is = [&](const char* name) { return strlen(name) == length && strncasecmp(next, name, length) == 0; };
      if (is("CpuRef") && !chosen) options.tier = ULNA_TIER_PORTABLE;
      if (is("CpuRef") || is("CpuAcc"))
        chosen = true;
      else if (is("GpuAcc") || is("GpuFsa") || is("EthosNAcc"))
        Ignore(Text().Add("%.*s", int(length), next).c_str());
      else
        return false;
      next += length;
    }
    return true;
  }
};

struct Option {
  const char* key;
  const char* expected = nullptr;
  // Null for a key that is accepted and has no effect.
  bool (*parse)(Parser&) = nullptr;
};

constexpr const char* kFlag = "true or false";
constexpr const char* kIndex = "a whole number from 0";
constexpr Option kOptions[] = {
    {"backends", "a list of CpuAcc, CpuRef and GpuAcc", [](Parser& p) { return p.Backends(); }},
    {"number-of-threads", "0 to 64", [](Parser& p) { return p.Number(p.options.threads, kMaxThreads); }},
    {"logging-severity", "trace, debug, info, warning, error or fatal", [](Parser& p) { return p.Severity(); }},
    {"disable-tflite-runtime-fallback", kFlag, [](Parser& p) { return p.Flag(p.options.forbid_fallback); }},
    {"serialize-to-dot", "a file's path", [](Parser& p) { return p.DotPath(); }},
    {"enable-internal-profiling", kFlag, [](Parser& p) { return p.Flag(p.options.profile); }},
    {"debug-data", kFlag, [](Parser& p) { return p.Flag(p.options.dump_outputs); }},
    {"first-delegate-node-index", kIndex, [](Parser& p) { return p.Number(p.options.first_node); }},
    {"last-delegate-node-index", kIndex, [](Parser& p) { return p.Number(p.options.last_node); }},
    {"enable-fast-math", kFlag, [](Parser& p) { return p.Flag(p.fast_math); }},
    {"reduce-fp32-to-fp16", kFlag, [](Parser& p) { return p.Flag(p.halves); }},
    {"ulna-recorder", kIndex, [](Parser& p) { return p.Number(p.options.recorder); }},
    {"allow-expanded-dims"},
    {"cached-network-filepath"},
    {"counter-capture-period"},
    {"dynamic-backends-path"},
    {"enable-external-profiling"},
    {"file-only-external-profiling"},
    {"gpu-enable-profiling"},
    {"gpu-kernel-profiling-enabled"},
    {"gpu-mlgo-tuning-file"},
    {"gpu-tuning-file"},
    {"gpu-tuning-level"},
    {"incoming-capture-file"},
    {"infer-output-shape"},
    {"internal-profiling-detail"},
    {"memory-import"},
    {"outgoing-capture-file"},
    {"profiling-file-format"},
    {"reduce-fp32-to-bf16"},
    {"save-cached-network"},
    {"timeline-profiling"},
};

// The edits that turn `typed` into `key`. Letters left off either end of the key cost little, so "threads" is near.
size_t Distance(const char* typed, const char* key) {
  constexpr size_t kEdit = 8, kLongestKey = 63;
  const size_t length = strlen(key);
  size_t row[kLongestKey + 1];
  for (size_t j = 0; j <= length; ++j) row[j] = j;
  for (; *typed; ++typed) {
    size_t diagonal = row[0];
    row[0] += kEdit;
    for (size_t j = 1; j <= length; ++j) {
      const size_t replaced = diagonal + (*typed == key[j - 1] ? 0 : kEdit);
      const size_t moved = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + kEdit;
      diagonal = row[j];
      row[j] = replaced < moved ? replaced : moved;
    }
  }
  size_t best = SIZE_MAX;
  for (size_t j = 0; j <= length; ++j) best = row[j] + length - j < best ? row[j] + length - j : best;
  return best;
}

const Option& Nearest(const char* key) {
  const Option* nearest = kOptions;
  for (const Option& option : kOptions) {
    if (Distance(key, option.key) < Distance(key, nearest->key)) nearest = &option;
  }
  return *nearest;
}

}  // namespace

bool ParseOptions(const char* const* keys, const char* const* values, size_t count, UlnaOptions& options, Text& error) {
  options = {.tier = ulna_best_tier(), .severity = ULNA_LOG_WARNING, .last_node = INT32_MAX};
  if (options.tier == ULNA_TIER_COUNT) {
    error.Add("ULNA_ISA names no tier; the tiers are");
    for (int tier = 0; tier < ULNA_TIER_COUNT; ++tier) error.Add(" %s", ulna_tier_name(static_cast<UlnaTier>(tier)));
    return false;
  }
  Parser parser{options};
  for (size_t i = 0; i < count; ++i) {
    parser.key = keys[i];
    parser.value = values[i];
    const Option& option = Nearest(keys[i]);
    if (strcmp(option.key, keys[i]) != 0) {
      error.Add("unknown option '%.100s'; did you mean '%s'?", keys[i], option.key);
      return false;
    }
    if (!(option.parse ? option.parse(parser) : parser.Ignore(option.key))) {
      error.Add("option '%s' takes %s, not '%.100s'", option.key, option.expected, values[i]);
      return false;
    }
  }
  const bool has_halves = options.tier == ULNA_TIER_DOTPROD || options.tier == ULNA_TIER_I8MM;
  if (parser.halves && !has_halves) {
    parser.Ignore(
        Text().Add("reduce-fp32-to-fp16 (tier %s computes in float32)", ulna_tier_name(options.tier)).c_str());
  }
  const int precision =
      (parser.fast_math ? 0 : ULNA_PRECISION_DIRECT) | (parser.halves && has_halves ? ULNA_PRECISION_HALF : 0);
  options.target = options.tier + ULNA_TIER_COUNT * precision;
  if (!parser.ignored.empty()) {
    Log(options, ULNA_LOG_WARNING, Text().Add("accepted with no effect: %s", parser.ignored.c_str()));
  }
  return true;
}

}  // namespace ulna::delegate
