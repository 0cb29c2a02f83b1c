#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "frit/compiler/weights/shared_tensors.h"
#include "frit/hlir/artifacts.h"

namespace frit::compiler {

// A constant is known by its address and its size.
using ConstantKey = std::pair<const std::byte*, int64_t>;
inline ConstantKey KeyOf(const Tensor& tensor) { return {tensor.data(), tensor.num_bytes()}; }

using PackedCopies = std::vector<std::pair<hlir::Packing, Tensor>>;

// Keeps machine code and packed weights, so that building a kernel again makes neither.
//
// A constant of which kernels read only packed copies may be hollow: it has an address but takes no
// memory, and its elements are unpacked if they come to be needed.
class ArtifactStore : public hlir::Artifacts {
 public:
  // `source` gives what is not here. New packed copies go through `shared`, which may be null. Both
  // must outlive the last call of `Code` or `Packed`.
  explicit ArtifactStore(hlir::Artifacts& source, SharedTensors* shared = nullptr)
      : source_(source), shared_(shared) {}

  std::string Code(const std::string& key, absl::FunctionRef<std::string()> name_generator,
                   absl::FunctionRef<std::string()> generate) override;
  Tensor Packed(const Tensor& constant, const hlir::Packing& packing,
                absl::FunctionRef<Tensor()> pack) override;

  // Only while no kernel is being built.
  std::map<std::string, std::string>& code() { return code_; }
  // How often each of the two was not here.
  int num_generated() const { return num_generated_; }
  int num_packed() const { return num_packed_; }

  PackedCopies CopiesOf(const Tensor& constant) const;
  void Add(const Tensor& constant, PackedCopies copies);
  // A hollow constant, whose elements are zero where the copies do not have them.
  Tensor AddHollow(const TensorType& type, PackedCopies copies);
  void Forget(const Tensor& constant);
  // Unpacks those of the constants that are hollow.
  void Fill(const Tensors& constants);

  // Copies that are packed from now on suit only some shapes, so they last only while in use.
  void Seal();

 private:
  struct Constant {
    Tensor tensor;
    PackedCopies copies;
    bool is_hollow = false;
    std::vector<std::pair<hlir::Packing, std::weak_ptr<std::byte>>> later_copies;

    // Null if there is no such copy.
    Tensor Find(const hlir::Packing& packing) const;
    void Fill();
  };

  hlir::Artifacts& source_;
  SharedTensors* shared_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string> code_;
  std::map<ConstantKey, Constant> constants_;
  bool is_sealed_ = false;
  std::atomic<int> num_generated_ = 0;
  std::atomic<int> num_packed_ = 0;
};

}  // namespace frit::compiler
