#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/hlir/artifacts.h"
#include "frit/hlir/backend.h"
#include "frit/ir/target.h"
#include "frit/runtime/machine.h"

// The layout of a `.fritx` file, which docs/deploying.md describes. Errors are thrown.
namespace frit::fritx {

// The one entry of a file that names none.
inline constexpr std::string_view kMainEntry = "main";

struct Contents {
  struct Constant {
    int64_t bytes = 0;
    // The constant's own bytes. Null if only packed copies are kept, or if nothing reads them.
    Tensor elements;
    std::vector<std::pair<hlir::Packing, Tensor>> packed;
  };

  struct Variant {
    // The protobuf form, with each tensor replaced by its position in `constants`.
    std::string graph;
    // The inputs whose values are compiled in. One that is null must be absent from a call.
    NamedTensors values;
    // If shapes depend on data, `graph` is the first stage and these follow it.
    std::vector<std::string> later_stages;
  };
  struct Entry {
    std::string name = std::string(kMainEntry);
    // The order of a call's inputs. If absent, there is one variant, with plain sizes and no
    // `values`, and the order is its graph's.
    std::optional<std::vector<std::string>> input_names;
    std::vector<Variant> variants;
  };

  Target target;
  bool allow_tf32 = false;
  hlir::LibraryOptions libraries;
  // What the kernels were tuned for. Loading builds them for the same sizes on any machine, so that
  // it asks for the very code and packed weights that are stored.
  runtime::Machine::Caches caches;
  // Neither this nor an entry's list of variants is empty.
  std::vector<Entry> entries;
  std::vector<Constant> constants;
  // Each generated kernel's machine code, by the key that its backend asks for.
  std::map<std::string, std::string> code;
};

// Whole or not at all, in the oldest version that holds the contents.
void WriteContents(const std::string& path, const Contents& contents);
Contents ReadContents(const std::string& path);

}  // namespace frit::fritx
