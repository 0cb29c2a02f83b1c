#pragma once

namespace frit::runtime {

struct Machine {};

const Machine& ThisMachine();

}  // namespace frit::runtime
