#include "frit/passes/support.h"

namespace frit::passes {
namespace {

const bool kRegistered = RegisterPass({"EmptyPass", PassKind::kProgram, "Changes nothing.",
                                       [](Module&, const PassContext&) { return false; }});

}  // namespace
}  // namespace frit::passes
