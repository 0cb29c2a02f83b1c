#include "frit/backends/cuda/codegen/source.h"

#include <algorithm>
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "frit/backends/cuda/codegen/prelude.h"

namespace frit::cuda {

Source::Source(bool needs_64_bit_indices) {
  Add("typedef i$0 Index;\ntypedef u$0 Count;", needs_64_bit_indices ? 64 : 32);
}

void Source::Reads(std::string_view name, std::string_view type, Pointer pointer,
                   bool may_overlap) {
  Writes(name, absl::StrCat("const ", type), pointer, may_overlap);
}

void Source::Writes(std::string_view name, std::string_view type, Pointer pointer,
                    bool may_overlap) {
  absl::StrAppend(&parameters_, "    ", type, may_overlap ? "* " : "* __restrict__ ", name, ",\n");
  pointers_.push_back(pointer);
}

std::string Source::Number(const Size& size) {
  if (size.is_static()) return absl::StrCat(size.hint());
  const auto known =
      std::ranges::find_if(sizes_, [&](const Size& other) { return Same(other, size); });
  std::string name = absl::StrCat("Index(n", known - sizes_.begin(), ")");
  if (known == sizes_.end()) sizes_.push_back(size);
  return name;
}

void Source::AddLines(std::string_view lines) {
  for (std::string_view line : absl::StrSplit(lines, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line.front() == '}') --depth_;
    body_.append(2 * static_cast<size_t>(depth_), ' ').append(line).push_back('\n');
    if (line.back() == '{') ++depth_;
  }
}

void Source::Unrolled(std::string_view counter, int64_t count) {
  Add("#pragma unroll\nfor (int $0 = 0; $0 < $1; ++$0) {", counter, count);
}

std::string Source::Clamped(std::string_view name, std::string_view value, const Size& reach,
                            const Size& limit) {
  if (KnownAtMost(reach, limit)) {
    Add("const Count $0 = $1;", name, value);
    return "";
  }
  Add("const bool has_$0 = $1 < $2;\nconst Count $0 = has_$0 ? $1 : $3;", name, value, limit,
      limit - 1);
  return absl::StrCat("has_", name);
}

KernelLaunch Source::Finish(std::string_view kind, const Size& blocks, int64_t threads) const {
  CheckBlocks(blocks.hint());
  std::string sizes;
  for (size_t index = 0; index < sizes_.size(); ++index) absl::StrAppend(&sizes, ", i64 n", index);
  const std::string name = absl::StrCat("frit_", kind);
  return {.name = name,
          .source = absl::StrCat(Prelude(), "extern \"C\" __global__ void __launch_bounds__(",
                                 threads, ") ", name, "(\n", parameters_,
                                 "    State* __restrict__ state, u32 first_error, i64 number",
                                 sizes, ") {\n", body_, "}\n"),
          .blocks = blocks,
          .threads = threads,
          .pointers = pointers_,
          .sizes = sizes_};
}

std::string Both(std::string_view condition, std::string_view other) {
  return absl::StrCat(condition, condition.empty() || other.empty() ? "" : " && ", other);
}

std::string If(std::string_view condition) {
  return condition.empty() ? "" : absl::StrCat("if (", condition, ") ");
}

}  // namespace frit::cuda
