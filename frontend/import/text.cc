#include "frit/frontend/import/stored.h"
#include "frit/ir/text/syntax.h"

namespace frit::frontend {
namespace {

const bool kRegistered = RegisterImporter(
    StoredFormImporter(".frit", "Frit's text IR", [](const MappedFile& file, const Ints& hints) {
      return text::BuildModule(text::ParseSyntax(file.contents(), file.path(), hints), file.path());
    }));

}  // namespace
}  // namespace frit::frontend
