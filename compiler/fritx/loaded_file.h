#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "frit/compiler/fritx/contents.h"
#include "frit/hlir/graph.h"
#include "frit/runtime/executable.h"

namespace frit::fritx {

// A `.fritx` file, which gives the backend the code and the packed weights that it asks for. Errors
// are thrown, and name the file.
class LoadedFile : private hlir::Artifacts {
 public:
  explicit LoadedFile(std::string path);

  const Target& target() const { return contents_.target; }
  bool allows_tf32() const { return contents_.allow_tf32; }
  // A constant that the file holds only in packed form has undefined elements until `UnpackAll`.
  const hlir::Graph& graph() const { return graph_; }
  void UnpackAll();

  // Builds the kernels and the plan. The arguments are those of `CompiledFileOptions`.
  std::shared_ptr<const runtime::Executable> Link(
      std::shared_ptr<runtime::ThreadPool> pool, const std::function<void(std::string_view)>& warn);

 private:
  std::string Code(const std::string& key, absl::FunctionRef<std::string()> name_generator,
                   absl::FunctionRef<std::string()> generate) override;
  Tensor Packed(const Tensor& constant, const hlir::Packing& packing,
                absl::FunctionRef<Tensor()> pack) override;

  Tensor FindConstant(int64_t number, const TensorType& type);
  // Does nothing unless `constant` is one whose elements are yet to be filled in.
  void Unpack(const Tensor& constant);

  std::string path_;
  Contents contents_;
  std::map<const std::byte*, int64_t> numbers_;
  std::mutex unpacking_;
  std::map<const std::byte*, Tensor> unfilled_;
  std::atomic<int> num_generated_ = 0;
  std::atomic<int> num_repacked_ = 0;
  hlir::Graph graph_{nullptr};
};

}  // namespace frit::fritx
