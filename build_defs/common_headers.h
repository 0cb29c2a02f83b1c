// The outside headers that most of Frit's sources include. Parsing them takes about two seconds for
// each source, so Frit's own build precompiles them. A source must still include what it uses,
// since other workspaces' builds do without this file. .ci/extended checks that.

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

// Only tests are compiled without optimisation.
#if !defined(__OPTIMIZE__) && !defined(FRIT_WITHOUT_GMOCK)
#include "gmock/gmock.h"
#endif
