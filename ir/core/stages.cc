#include "frit/ir/core/stages.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"

namespace frit {
namespace {

// Gives a module some of another's symbols, and the guards that read only those.
class SymbolCopy {
 public:
  // `chosen` has their positions, in the new order.
  SymbolCopy(const Symbols& from, const Ints& chosen, Module& to) : from_(from) {
    const std::vector<Symbol> list = from.list();
    copies_.resize(list.size());
    for (int64_t position : chosen) {
      const std::optional<Size> known = to.symbols().Find(list[position].name);
      copies_[position] = known ? *known : to.symbols().Add(list[position]);
    }
    for (const SizeGuard& guard : from.guards()) {
      const auto is_chosen = [&](int64_t position) { return Contains(chosen, position); };
      if (!std::ranges::all_of(SymbolsInternals::SymbolsIn(guard), is_chosen)) continue;
      to.symbols().Assume({(*this)(guard.left), guard.relation, (*this)(guard.right), guard.cause});
    }
  }

  Size operator()(const Size& size) const {
    return size.symbols() == nullptr ? size : SymbolsInternals::Substitute(from_, size, copies_);
  }

  SymbolicType operator()(SymbolicType type) const {
    for (Size& size : type.shape) size = (*this)(size);
    return type;
  }

 private:
  const Symbols& from_;
  Sizes copies_;
};

// Adds the positions of the symbols that the op, or any in its blocks, is written in.
void AddSymbolsOf(const Op& op, absl::flat_hash_set<int64_t>& positions) {
  const auto add = [&](const Size& size) {
    for (int64_t position : SymbolsInternals::SymbolsIn(size)) positions.insert(position);
    return size;
  };
  for (const Argument& argument : op.arguments()) argument.WithSizes(add);
  for (Value result : op.results()) std::ranges::for_each(result.sizes(), add);
  for (const Block* block : op.blocks()) {
    for (Value input : block->inputs()) std::ranges::for_each(input.sizes(), add);
    for (const Op* inner : block->ops()) AddSymbolsOf(*inner, positions);
  }
}

class Cutter {
 public:
  explicit Cutter(const Module& module)
      : module_(module), symbols_(module.symbols().list()), ops_(module.body().ops()) {
    for (const Op* op : ops_) {
      if (!op->Is(kReadSize)) continue;
      const auto symbol = std::ranges::find(symbols_, (*op)["symbol"].string(), &Symbol::name);
      reads_[op] = symbol - symbols_.begin();
    }
    FindFirstStagesOfSymbols();
    FindRepeatedOps();
    PlaceOps();
  }

  std::vector<std::unique_ptr<Module>> Cut() const {
    std::vector<std::unique_ptr<Module>> stages;
    Ints known;
    for (int stage = 0; stage <= last_stage_; ++stage) {
      std::ranges::copy(SymbolsNewIn(stage), std::back_inserter(known));
      stages.push_back(Build(stage, known));
    }
    return stages;
  }

 private:
  // A pass may have moved a fill above the op that reads its size, so one sweep need not be enough.
  void FindFirstStagesOfSymbols() {
    absl::flat_hash_map<const Op*, absl::flat_hash_set<int64_t>> written_in;
    for (const Op* op : ops_) AddSymbolsOf(*op, written_in[op]);
    first_stage_.resize(symbols_.size());
    absl::flat_hash_map<const Op*, int> earliest;
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (const Op* op : ops_) {
        int stage = 0;
        for (int64_t position : written_in[op]) stage = std::max(stage, first_stage_[position]);
        for (Value operand : op->operands()) stage = std::max(stage, earliest[operand.producer()]);
        earliest[op] = stage;
        const auto read = reads_.find(op);
        if (read == reads_.end() || first_stage_[read->second] > stage) continue;
        Require(stage < std::ssize(reads_), op->Describe(), ": the size depends on itself");
        first_stage_[read->second] = stage + 1;
        last_stage_ = std::max(last_stage_, stage + 1);
        has_changed = true;
      }
    }
  }

  // What follows from weights alone is in every stage that needs it, so that passes can fold it.
  void FindRepeatedOps() {
    for (const Op* op : ops_) {
      const auto is_repeated = [&](Value operand) {
        return repeated_.contains(operand.producer());
      };
      if (!op->HasWithin(kRandom) && !op->HasWithin(kHasEffects) &&
          std::ranges::all_of(op->operands(), is_repeated)) {
        repeated_.insert(op);
      }
    }
  }

  void PlaceOps() {
    const auto note_uses = [&](const Op& user, int stage) {
      for (Value operand : user.operands()) {
        last_use_[operand] = std::max(last_use_[operand], stage);
        if (operand.producer() != nullptr) stages_of_[operand.producer()].insert(stage);
      }
    };
    note_uses(module_.body().return_op(), last_stage_);
    for (const Op* op : std::views::reverse(ops_)) {
      std::set<int> stages = stages_of_[op];
      if (const auto read = reads_.find(op); read != reads_.end()) {
        stages = {first_stage_[read->second] - 1};
      } else if (op->HasWithin(kHasEffects) || op->results().empty()) {
        stages.insert(last_stage_);
      }
      if (!repeated_.contains(op) && !stages.empty()) stages = {*stages.begin()};
      for (int stage : stages) note_uses(*op, stage);
      stages_of_[op] = std::move(stages);
    }
  }

  Ints SymbolsNewIn(int stage) const {
    Ints positions = Iota(std::ssize(symbols_));
    std::erase_if(positions, [&](int64_t position) { return first_stage_[position] != stage; });
    return positions;
  }

  // No importer gives an input such a name.
  std::string NameAcrossStages(Value value) const {
    if (value.producer() == nullptr) return value.name();
    const auto position = std::ranges::find(ops_, value.producer()) - ops_.begin();
    return absl::StrCat("<", position, ".", value.index(), ">");
  }

  std::unique_ptr<Module> Build(int stage, const Ints& known) const {
    auto built = std::make_unique<Module>();
    built->op_versions() = module_.op_versions();
    const SymbolCopy in_stage(module_.symbols(), known, *built);
    absl::flat_hash_map<Value, Value> copies;
    const auto copies_of = [&](Values values) {
      for (Value& value : values) {
        Value& copy = copies[value];
        if (!copy)
          copy = built->body().AddInput(in_stage(value.symbolic_type()), NameAcrossStages(value));
        value = copy;
      }
      return values;
    };
    if (stage == 0) copies_of(module_.body().inputs());
    // A symbol that is an input's value needs that input.
    for (Value input : module_.body().inputs()) {
      if (std::ranges::count(symbols_, input.name(), &Symbol::input) > 0) copies_of({input});
    }

    const Ints next = SymbolsNewIn(stage + 1);
    Values outputs(next.size());
    std::vector<OutputName> names;
    for (int64_t position : next)
      names.push_back({absl::StrCat("<", symbols_[position].name, ">")});
    for (const Op* op : ops_) {
      if (!stages_of_.at(op).contains(stage)) continue;
      const Values operands = copies_of(op->operands());
      if (const auto read = reads_.find(op); read != reads_.end()) {
        outputs[std::ranges::find(next, read->second) - next.begin()] = operands[0];
        continue;
      }
      if (op->is_backward()) built->body().StartBackwardPass();
      const Op& copy = built->CreateCopy(*op, operands, [&](const Size& s) { return in_stage(s); });
      for (Value result : op->results()) {
        const Value own = copies[result] = copy.result(result.index());
        own.set_name(result.name());
        const auto use = last_use_.find(result);
        if (repeated_.contains(op) || use == last_use_.end() || use->second == stage) continue;
        outputs.push_back(own);
        names.push_back({NameAcrossStages(result)});
      }
    }
    if (stage == last_stage_) {
      outputs = copies_of(module_.body().results());
      names = module_.output_names();
    }
    built->SetOutputs(std::move(outputs), std::move(names));
    return built;
  }

  const Module& module_;
  const std::vector<Symbol> symbols_;
  const std::vector<Op*> ops_;
  // Each `read_size`, with its symbol's position.
  absl::flat_hash_map<const Op*, int64_t> reads_;
  // For each symbol, the first stage that knows it.
  std::vector<int> first_stage_;
  int last_stage_ = 0;
  absl::flat_hash_set<const Op*> repeated_;
  // Empty for an op that nothing needs.
  absl::flat_hash_map<const Op*, std::set<int>> stages_of_;
  absl::flat_hash_map<Value, int> last_use_;
};

}  // namespace

std::vector<std::unique_ptr<Module>> CutIntoStages(const Module& module) {
  return Cutter(module).Cut();
}

std::unique_ptr<Module> OutlineOf(const std::vector<const Module*>& stages) {
  auto outline = std::make_unique<Module>();
  for (const Module* stage : stages) {
    const Symbols& symbols = stage->symbols();
    const SymbolCopy in_outline(symbols, Iota(std::ssize(symbols.hints())), *outline);
    for (Value input : stage == stages.front() ? stage->body().inputs() : Values()) {
      outline->body().AddInput(in_outline(input.symbolic_type()), input.name());
    }
    if (stage != stages.back()) continue;
    SymbolicTypes types = SymbolicTypesOf(stage->body().results());
    for (SymbolicType& type : types) type = in_outline(type);
    outline->SetOutputs(outline->CreateUnimplemented("stages", {}, types).results(),
                        stage->output_names());
  }
  return outline;
}

}  // namespace frit
