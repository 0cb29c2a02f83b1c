#include "frit/runtime/mpi_group.h"

#include <dlfcn.h>
#include <unistd.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "frit/ir/error.h"

namespace frit::runtime {
namespace {

// MPI 5.0 fixes these numbers in its ABI, where each handle is as wide as a pointer. So the build
// needs no header.
using Handle = uintptr_t;
constexpr Handle kSum = 0x21;
constexpr Handle kWorld = 0x101;
constexpr Handle kErrorsReturn = 0x143;
constexpr Handle kNoRequest = 0x180;
constexpr int kThreadSerialized = 2048;
constexpr int kLongestError = 512;
constexpr char kLibrary[] = "libmpi_abi.so.1";

// Ranks leave in a handler at exit, when a static table might have been destroyed.
Handle TypeOf(DType dtype) {
  constexpr std::pair<DType, Handle> kTypes[] = {{DType::kF32, 0x210},
                                                 {DType::kF64, 0x214},
                                                 {DType::kU8, 0x247},
                                                 {DType::kI32, 0x250},
                                                 {DType::kI64, 0x258}};
  for (const auto& [own, handle] : kTypes) {
    if (own == dtype) return handle;
  }
  Fail("MPI cannot exchange ", DTypeName(dtype));
}

// The library must be the launcher's own, and a launcher does not put it on the loader's path.
std::string LibraryPath() {
  for (std::string process = std::to_string(getppid()); process != "0" && !process.empty();) {
    const std::filesystem::path folder = "/proc/" + process;
    std::error_code unreadable;
    const auto beside = std::filesystem::read_symlink(folder / "exe", unreadable).parent_path() /
                        "../lib" / kLibrary;
    if (beside.is_absolute() && std::filesystem::exists(beside, unreadable)) return beside;
    std::ifstream status(folder / "status");
    for (process.clear(); status >> process && process != "PPid:";) continue;
    if (!(status >> process)) break;
  }
  return kLibrary;
}

void* Library() {
  static void* const library = dlopen(LibraryPath().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    Throw(absl::StatusCode::kFailedPrecondition,
          absl::StrCat("several ranks need ", kLibrary,
                       ", which MPICH 5 has, and it is neither "
                       "beside the launcher nor on LD_LIBRARY_PATH"));
  }
  return library;
}

// The arguments must have exactly the types that the function takes.
template <typename... Arguments>
void CallMpi(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(Library(), name));
  Require(function != nullptr, kLibrary, " lacks ", name);
  const int code = function(arguments...);
  if (code == 0) return;
  char text[kLongestError] = {};
  int length = 0;
  reinterpret_cast<int (*)(int, char*, int*)>(dlsym(Library(), "MPI_Error_string"))(code, text,
                                                                                    &length);
  Fail(name, " failed: ", text);
}

bool started_mpi = false;

// MPI moves data only inside its own calls. So while the caller computes, a thread makes such calls
// now and then.
class MpiGroup : public ProcessGroup {
 public:
  MpiGroup(int rank, int size, Handle ranks)
      : ProcessGroup(rank, size), ranks_(ranks), timeout_(RankTimeout()) {
    std::thread([this] { KeepMoving(); }).detach();
  }

 private:
  void Begin(const Exchange& exchange) override {
    const std::lock_guard lock(mutex_);
    const auto [kind, dtype, count, from, to, root] = exchange;
    const Handle type = TypeOf(dtype);
    Handle* const request = &(requests_[to] = kNoRequest);
    if (kind == Exchange::kAllGather) {
      CallMpi("MPI_Iallgather_c", from, count, type, to, count, type, ranks_, request);
    } else if (kind == Exchange::kBroadcast) {
      CallMpi("MPI_Ibcast_c", to, count, type, root, ranks_, request);
    } else {
      CallMpi(kind == Exchange::kAllReduce ? "MPI_Iallreduce_c" : "MPI_Ireduce_scatter_block_c",
              from, to, count, type, kSum, ranks_, request);
    }
    has_begun_.notify_one();
  }

  void Wait(const std::byte* to) override {
    const std::lock_guard lock(mutex_);
    const auto start = std::chrono::steady_clock::now();
    while (failure_.ok() && !Test(requests_.at(to))) {
      const auto waited = std::chrono::steady_clock::now() - start;
      Require(waited < timeout_, "one has not answered for ", timeout_.count(),
              " seconds, which is FRIT_RANK_TIMEOUT");
      // Another rank may need this processor. After a while it is likely to be compiling.
      waited < kPatience ? std::this_thread::yield() : std::this_thread::sleep_for(kPause);
    }
    OrThrow(failure_);
    requests_.erase(to);
  }

  void Abandon() override {
    const std::lock_guard lock(mutex_);
    requests_.clear();
  }

  static bool Test(Handle& request) {
    int is_done = 1;
    if (request != kNoRequest) CallMpi("MPI_Test", &request, &is_done, static_cast<void*>(nullptr));
    return is_done != 0;
  }

  [[noreturn]] void KeepMoving() {
    std::unique_lock lock(mutex_);
    for (;;) {
      bool is_idle = true;
      failure_.Update(Guard([&] {
        for (auto& entry : requests_) is_idle &= Test(entry.second);
      }));
      if (is_idle || !failure_.ok()) has_begun_.wait(lock);
      lock.unlock();
      std::this_thread::sleep_for(kPause);
      lock.lock();
    }
  }

  static constexpr auto kPause = std::chrono::microseconds(200);
  static constexpr auto kPatience = std::chrono::milliseconds(200);

  const Handle ranks_;
  const std::chrono::duration<double> timeout_;
  std::mutex mutex_;
  std::condition_variable has_begun_;
  std::map<const std::byte*, Handle> requests_;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<ProcessGroup> StartMpi() {
  int was_started = 0;
  CallMpi("MPI_Initialized", &was_started);
  int level = 0;
  if (was_started != 0) {
    CallMpi("MPI_Query_thread", &level);
  } else {
    void* const none = nullptr;
    CallMpi("MPI_Init_thread", none, none, kThreadSerialized, &level);
    started_mpi = true;
  }
  Require(level >= kThreadSerialized, "MPI was started for one thread only");
  // A communicator of its own keeps these exchanges apart from the program's.
  Handle ranks = 0;
  CallMpi("MPI_Comm_dup", kWorld, &ranks);
  CallMpi("MPI_Comm_set_errhandler", ranks, kErrorsReturn);
  int rank = 0;
  int size = 0;
  CallMpi("MPI_Comm_rank", ranks, &rank);
  CallMpi("MPI_Comm_size", ranks, &size);
  return std::make_unique<MpiGroup>(rank, size, ranks);
}

void FinishMpi() {
  if (std::exchange(started_mpi, false)) CallMpi("MPI_Finalize");
}

}  // namespace frit::runtime
