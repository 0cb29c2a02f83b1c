#include "frit/backends/cpu/generated/generated_kernel.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/sizes/parse.h"
#include "frit/ir/tensor/shape.h"

namespace frit::cpu {
namespace {

// A kernel runs in pieces, which an idle thread can take over, and between which a long one can be
// interrupted. These count work in the smallest tasks, which take a few microseconds.
constexpr int64_t kLeastPiece = 4;
constexpr int64_t kMostPiece = 256;
constexpr int64_t kLongKernel = 16384;
constexpr int64_t kPiecesForEachThread = 8;

class GeneratedKernel : public runtime::Kernel {
 public:
  GeneratedKernel(std::shared_ptr<void> image, const KernelCode& code, const SizeValues& value_of,
                  int num_threads)
      : image_(std::move(image)),
        numbers_(value_of(code.numbers)),
        num_units_(value_of(code.num_units)),
        task_scratch_(value_of(code.scratch_bytes_per_task)) {
    const int64_t max_tasks = value_of(code.max_tasks);
    num_tasks_ = static_cast<int>(std::min<int64_t>({max_tasks, num_units_, num_threads}));
    const int64_t piece =
        std::clamp(max_tasks / (kPiecesForEachThread * num_threads), kLeastPiece, kMostPiece);
    grain_ = CeilDiv(num_units_, std::max<int64_t>(max_tasks / piece, 1));
    is_long_ = max_tasks >= kLongKernel;
  }

  void Run(const runtime::Launch& launch) const override {
    launch.pool.ShareOut(num_tasks_, num_units_, grain_, [&](int task, int64_t first, int64_t end) {
      const int64_t step = is_long_ ? grain_ : end - first;
      for (int64_t begin = first; begin < end; begin += step) {
        if (is_long_ && IsInterrupted()) return;
        const KernelCall call{.buffers = launch.buffers,
                              .scratch = launch.scratch + task * task_scratch_,
                              .state = launch.state,
                              .first_error = launch.first_error,
                              .begin = begin,
                              .end = std::min(begin + step, end),
                              .apply_to_floats = ApplyScalarOp,
                              .apply_to_ints = ApplyScalarOp,
                              .numbers = numbers_.data()};
        reinterpret_cast<void (*)(const KernelCall*)>(image_.get())(&call);
      }
    });
  }

  int64_t scratch_bytes() const override { return num_tasks_ * task_scratch_; }

 private:
  std::shared_ptr<void> image_;
  Ints numbers_;
  int64_t num_units_;
  int64_t task_scratch_;
  int num_tasks_;
  int64_t grain_;
  bool is_long_;
};

std::shared_ptr<void> MapExecutable(std::string_view image) {
  const size_t size = image.size();
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) OrThrow(absl::ErrnoToStatus(errno, "cannot map a kernel"));
  std::shared_ptr<void> mapping(pages, [size](void* mapped) { munmap(mapped, size); });
  std::memcpy(pages, image.data(), size);
  if (mprotect(pages, size, PROT_READ | PROT_EXEC) != 0) {
    OrThrow(absl::ErrnoToStatus(errno, "cannot make a kernel executable"));
  }
  return mapping;
}

}  // namespace

// Four fields, between spaces. The numbers follow the third, each after a semicolon.
std::string SerializeKernelCode(const KernelCode& code) {
  const auto field = [](const Sizes& sizes) {
    return absl::StrReplaceAll(absl::StrJoin(sizes, ";"), {{" ", ""}});
  };
  Sizes third = code.numbers;
  third.insert(third.begin(), code.scratch_bytes_per_task);
  return absl::StrCat(field({code.num_units}), " ", field({code.max_tasks}), " ", field(third), " ",
                      code.image);
}

LoadedCode::LoadedCode(std::string_view serialized, std::shared_ptr<Symbols> parameters)
    : parameters_(std::move(parameters)) {
  constexpr std::string_view kDamaged = "a stored kernel is damaged";
  const auto parse = [&](std::string_view text) {
    const absl::StatusOr<Size> size = Guard([&] {
      return ParseSize(text, [&](std::string_view name) {
        Require(parameters_ != nullptr && parameters_->Find(name), kDamaged);
        return *parameters_->Find(name);
      });
    });
    Require(size.ok(), kDamaged);
    return *size;
  };
  const std::vector<std::string_view> fields = absl::StrSplit(serialized, absl::MaxSplits(' ', 3));
  Require(fields.size() == 4, kDamaged);
  Sizes third;
  for (std::string_view text : absl::StrSplit(fields[2], ';')) third.push_back(parse(text));
  code_ = {.num_units = parse(fields[0]),
           .max_tasks = parse(fields[1]),
           .scratch_bytes_per_task = third[0],
           .numbers = {third.begin() + 1, third.end()}};
  image_ = MapExecutable(fields[3]);
}

std::shared_ptr<const runtime::Kernel> LoadedCode::Bind(Ints arguments, int num_threads) const {
  return std::make_shared<GeneratedKernel>(image_, code_, SizeValues(std::move(arguments)),
                                           num_threads);
}

}  // namespace frit::cpu
