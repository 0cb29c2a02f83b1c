#include "frit/backends/cpu/routines/running.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>

#include "frit/backends/cpu/routines/elements.h"
#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/primitives/views.h"

namespace frit::cpu::routines {
namespace {

// A rule has the state of a line, and `Take` reads one element and writes its result.
template <typename Elements, typename Combine, int kStart>
struct Total {
  using Value = typename Elements::Value;
  using State = std::conditional_t<std::is_integral_v<Value>, uint64_t, double>;
  static constexpr State kFirst = kStart;

  void Take(State& total, int64_t, const std::byte* x, std::byte* result, int64_t at) const {
    total = Combine()(total, static_cast<State>(elements.Get(x, at)));
    elements.Set(result, at, static_cast<Value>(total));
  }

  Elements elements;
};

// The later of a tie wins, and so does a NaN.
template <typename Elements>
struct Extreme {
  struct State {
    typename Elements::Value best;
    int64_t position;
  };
  static constexpr State kFirst = {};

  void Take(State& state, int64_t step, const std::byte* x, std::byte* result, int64_t at) const {
    const auto value = elements.Get(x, at);
    if (step == 0 || std::isnan(value) || (is_largest ? value >= state.best : value <= state.best))
      state = {value, step};
    reinterpret_cast<int64_t*>(result)[at] = state.position;
  }

  Elements elements;
  bool is_largest;
};

template <typename Rule>
class RunningKernel : public runtime::Kernel {
 public:
  RunningKernel(Rule rule, const AroundAxis& x, int num_threads)
      : rule_(rule), x_(x), num_tasks_(TasksFor(x.num_elements(), num_threads)) {}

  void Run(const runtime::Launch& launch) const override {
    const int64_t strips = CeilDiv(x_.inner, kChunk);
    ShareOut(launch, num_tasks_, x_.outer * strips, [&](int, int64_t item) {
      const int64_t column = item % strips * kChunk;
      RunStrip(launch.buffers[0], launch.buffers[1], item / strips * x_.length * x_.inner + column,
               std::min(kChunk, x_.inner - column));
    });
  }

 private:
  void RunStrip(const std::byte* x, std::byte* result, int64_t first, int64_t columns) const {
    // Copies, which the stores cannot change.
    const Rule rule = rule_;
    const int64_t length = x_.length;
    const int64_t inner = x_.inner;
    if (columns == 1) {
      typename Rule::State state = Rule::kFirst;
      for (int64_t step = 0; step < length; ++step)
        rule.Take(state, step, x, result, first + step * inner);
      return;
    }
    typename Rule::State states[kChunk];
    std::fill_n(states, columns, Rule::kFirst);
    for (int64_t step = 0; step < length; ++step, first += inner) {
      for (int64_t i = 0; i < columns; ++i) rule.Take(states[i], step, x, result, first + i);
    }
  }

  Rule rule_;
  AroundAxis x_;
  int num_tasks_;
};

}  // namespace

hlir::BuiltKernel BuildRunning(const Op& op, const SizeValues& value_of, int num_threads) {
  const AroundAxis x(value_of(op.operand(0).symbolic_type()), AxisOf(op));
  const auto by = [&]<typename Rule>(Rule rule) -> std::shared_ptr<const runtime::Kernel> {
    return std::make_shared<RunningKernel<Rule>>(rule, x, num_threads);
  };
  const auto kernel = WithElements(x.dtype, [&]<typename Elements>(Elements elements) {
    if (op.Is(kCumsum)) return by(Total<Elements, std::plus<>, 0>{elements});
    if (op.def().name() == "running_product")
      return by(Total<Elements, std::multiplies<>, 1>{elements});
    return by(Extreme<Elements>{elements, op["largest"].boolean()});
  });
  return {.kernel = kernel, .reads = op.operands(), .writes = op.results()};
}

}  // namespace frit::cpu::routines
