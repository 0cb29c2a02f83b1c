"""Writes down what each of Frit's own targets depends on, without building any of them."""

_TargetsInfo = provider("A line of JSON for each target that this one reaches.", fields = ["lines"])

def _used_by(rule):
    used = []
    for name in dir(rule.attr):
        value = getattr(rule.attr, name) if not name.startswith("_") else None
        used += [each for each in (value if type(value) == "list" else [value]) if type(each) == "Target"]
    return [each for each in used if not each.label.workspace_name]

def _name(label):
    return "//%s:%s" % (label.package, label.name)

def _collect_impl(target, ctx):
    if target.label.workspace_name:
        return []
    used = _used_by(ctx.rule)
    line = json.encode({"label": _name(target.label), "tags": ctx.rule.attr.tags, "uses": [_name(each.label) for each in used]})
    return [_TargetsInfo(lines = depset([line], transitive = [each[_TargetsInfo].lines for each in used if _TargetsInfo in each]))]

_collect = aspect(implementation = _collect_impl, attr_aspects = ["*"], apply_to_generating_rules = True)

def _dependencies_impl(ctx):
    lines = depset(transitive = [root[_TargetsInfo].lines for root in ctx.attr.roots])
    output = ctx.actions.declare_file(ctx.label.name + ".jsonl")
    ctx.actions.write(output, "\n".join(lines.to_list()))
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles([output]))]

dependencies = rule(
    implementation = _dependencies_impl,
    attrs = {"roots": attr.label_list(aspects = [_collect])},
)
