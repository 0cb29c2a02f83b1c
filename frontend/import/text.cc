#include "frit/ir/text/text.h"

#include "frit/frontend/import/stored.h"
#include "frit/ir/error.h"

namespace frit::frontend {
namespace {

const bool kRegistered =
    RegisterImporter(StoredFormImporter(".frit", "Frit's text IR", [](const MappedFile& file) {
      return OrThrow(ParseModule(file.contents(), file.path()));
    }));

}  // namespace
}  // namespace frit::frontend
