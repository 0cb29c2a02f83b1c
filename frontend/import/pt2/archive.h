#pragma once

#include <map>
#include <string>
#include <string_view>

#include "frit/ir/io/zip_file.h"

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
  // Both check the entry's checksum.
  std::string Read(std::string_view name) const;
  // The whole entry as a list of elements. Unless it is compressed, they are not copied.
  Tensor Map(std::string_view name, DType dtype) const;

 private:
  int64_t IndexOf(std::string_view name) const;
  void CheckFormat();

  ZipFile zip_;
  std::map<std::string, int64_t, std::less<>> entries_;
  std::string model_name_;
};

}  // namespace frit::pt2
