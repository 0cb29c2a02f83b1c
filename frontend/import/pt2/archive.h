#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "frit/ir/io/files.h"

struct zip;
struct zip_source;

namespace frit::pt2 {

inline constexpr std::string_view kExportAgain =
    "export the model with torch.export.export and torch.export.save, in PyTorch 2.9 or later";

// The zip file. Entries go by their names below its one root folder.
class Archive {
 public:
  // Refuses a zip file that torch.export.save did not write.
  explicit Archive(MappedFile file);

  // The graph is in models/NAME.json.
  const std::string& model_name() const { return model_name_; }

  bool Has(std::string_view name) const { return entries_.contains(name); }
  // Checks the entry's checksum.
  std::string Read(std::string_view name) const;
  // The whole entry as a list of elements. Unless it is compressed, they are mapped and not read.
  Tensor Map(std::string_view name, DType dtype) const;

 private:
  uint64_t IndexOf(std::string_view name) const;
  void ReadStart(std::string_view name, void* to, uint64_t size) const;
  void CheckFormat();

  MappedFile file_;
  // `zip_` owns it.
  zip_source* source_ = nullptr;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  std::map<std::string, uint64_t, std::less<>> entries_;
  std::string model_name_;
};

}  // namespace frit::pt2
