"""The shapes of program that optimisations look for, each with near misses that they must leave.

A line is a template of `expressions.py`, and:

    v_           is a name of its own, each time that the pattern is used
    v_: n = ...  defines a variable of kind n, which later random code may use
    | line       may take the place of the line before it
    ? line       is usually left out
    ...          is a random statement
    #            is an index near `row_`
"""

from typing import NamedTuple


class Pattern(NamedTuple):
    text: str
    is_wide: bool = False  # it is at its best where a vector of m elements is not on the stack


RECURRENCE = """
w_: mm = np.sin({mm}) / m
u_: mm = np.cos({mm}) / m
| u_: mm = w_
| u_: mm = w_.T
b_: m = {m}
z_: nm = {nm}
h_: nm = np.tanh({nm})
loss_: scalar = 0.0
for t_ in {steps}:
    ? w_ = w_ * 0.9
    ? u_[{j}, {j}] += 0.1
    | w_[{j}] *= 0.5
    | w_[{j}] *= 0.5
    h_ = np.tanh(h_ @ w_ + b_)
    | h_ = np.tanh(h_ @ w_ + np.sin(z_ * t_) @ u_)
    | h_ = np.tanh(h_ @ w_.T + z_ @ u_ + b_)
    | h_ = np.tanh(w_ @ h_.T + b_[:, None]).T
    | h_ = h_ + 0.3 * np.sin(np.tanh(h_ @ w_) @ u_)
    | h_[...] = np.tanh(h_ @ w_) * np.cos(h_ @ u_)
    | h_[: t_ + 1] = np.tanh(h_[: t_ + 1] @ w_)
    | h_[:2] = np.tanh(h_[:2] @ w_ + h_[-2:] @ u_)
    | h_ = np.tanh(np.concatenate([h_, z_], axis=1) @ np.concatenate([w_, u_]))
    | h_ = np.tanh(h_ @ w_) if {condition} else np.sin(h_ @ u_)
    | b_ = np.tanh(w_ @ b_ + z_[t_ % n] @ u_)
    ? z_, h_ = h_, z_
    ? loss_ = loss_ + np.sum(np.sin(h_ @ u_)) / (n * m + 1)
    ? loss_ = loss_ + w_[0, -1] * t_
    ? ...
"""
GATED_RECURRENCE = """
w_ = np.concatenate([np.sin({mm}), np.cos({$mm}), np.tanh({$mm}.T)], axis=1) / m
| w_ = np.sin(np.outer({m}, np.arange(3 * m))) / m
inputs_ = np.stack([{nm}, {@nm}, np.cos({@nm})])
c_: nm = np.zeros((n, m), {dtype})
h_: nm = np.tanh({nm})
| h_: nm = np.zeros((n, m), {dtype})
for t_ in {steps}:
    gates_ = h_ @ w_ + inputs_[t_ % 3] @ np.cos(w_) / m
    | gates_ = (h_ + inputs_[t_ % 3]) @ w_
    c_ = c_ / (1 + np.exp(-gates_[:, :m])) + np.tanh(gates_[:, m : 2 * m])
    h_ = np.tanh(c_) / (1 + np.exp(-gates_[:, 2 * m :]))
    ? inputs_[t_ % 3] = h_
    ? ...
"""
SUM_OVER_ROWS = """
w_: m = {m}
q_: nm = {nm}
map_: mm = np.sin({mm}) / m
total_: scalar = 0.0
| total_: scalar = {scalar}
for row_ in {rows}:
    d_: m = q_[#] - w_
    | d_: m = np.tanh({@nm}[#] * w_ + {@n}[#])
    | d_: m = np.cumsum(q_[#] * w_) / m
    | d_: m = np.sin(q_[#])[::-1] + np.roll(w_, row_)
    | d_: m = map_ @ q_[#]
    | d_: m = np.tanh(q_[#] @ map_ + w_)
    | d_: m = q_[#].copy()
    ? d_[{j}] = {scalar}
    ? d_ = np.exp(d_ - d_.max()) / np.sum(np.exp(d_ - d_.max()))
    ? if {@n}[#] > {constant}: continue
    ? while np.abs(d_).max() > 0.419: d_ = d_ * 0.5
    total_ += np.log(np.sum(np.exp(d_ - d_.max()))) / n
    | total_ += np.sum(d_ * d_[::-1]) / (n * m)
    | total_ = total_ - np.sin(d_ @ w_ / m) * d_[{j}] / n
    | total_ += np.sqrt(1 + d_ @ d_) / n
    | total_ += np.sin({scalar}) / n
    | if d_[0] > {constant}: total_ += np.mean(d_ * w_) / n
    ? {@m}[...] += np.sin(d_) / n
    ? {@nm}[#] = np.sin(d_)
    ? {@n}[#] = np.cos(d_.mean())
    ? ...
"""
LAYERS = """
w_: mm = np.sin({mm}) / m
u_: mm = np.cos({mm}) / m
| u_: mm = w_
| u_: mm = w_.T
q_: nm = {nm}
| q_: nm = {@nm}
out_: nm = np.zeros((n, m), {dtype})
| out_: nm = {@nm}
state_: m = {m}
late_: m = {m}
total_: scalar = 0.0
for row_ in {rows}:
    d_: m = np.tanh(w_ @ q_[#])
    | d_: m = q_[#] @ w_
    | d_: m = np.sin(q_[#] + state_) @ w_
    | d_: m = w_ @ q_[row_, ::-1] + late_
    | d_: m = np.sin(np.stack([q_[#], state_]) @ w_).mean(axis=0)
    | d_: m = np.tanh(q_[:, None][row_] @ w_)[0]
    ? d_[{j}] += {scalar}
    ? state_ = np.tanh(state_ * 0.5 + d_)
    | state_ = np.tanh(u_ @ state_ + d_)
    | state_[...] = np.sin(d_)
    ? head_ = d_[: row_ % m + 1]; total_ += head_.sum() * np.sin(u_ @ d_)[0] / (n * m)
    ? total_ += (u_ @ d_)[np.argmax(d_)] / n
    ? if d_[0] > {constant}: d_ = np.cos(u_ @ d_)
    ? ...
    e_: m = np.tanh(u_ @ d_)
    | e_: m = (d_ @ u_) @ w_
    | e_: m = np.sin(d_ @ u_ + state_ @ w_) * d_
    | e_: m = np.where(d_ > {constant}, u_ @ d_, d_)
    ? late_ = e_
    | late_ = q_[row_]
    | late_, state_ = state_, e_
    ? q_[#] = np.sin(e_)
    | w_[{j}] *= 0.9
    | u_ += np.outer(np.sin(d_), np.sin(e_)) / (n * m)
    total_ += np.sin(e_ @ d_ / m) / n
    | out_[row_] = e_
    | out_[#] += np.sin(e_ * d_)
    | total_ += e_[index[row_] % m] / n
    ? ...
total_ += digest(state_) + digest(late_) + digest(out_) + digest(u_)
"""
COLLECTED = """
state_: m = {m}
items_ = []
| items_ = [state_]
| items_ = [np.cos({m}), {m} * 1.0]
for row_ in {rows}:
| for row_ in {steps}:
    d_: m = np.sin({@nm}[row_ % n] * state_)
    | d_: m = np.tanh(state_ + {scalar})
    | d_: m = np.sin(items_[-1] + state_) if items_ else state_ * 2
    | d_: m = np.cos(items_[row_ % len(items_)]) if len(items_) > 0 else state_ * 2
    ? state_ = d_
    ? items_.append(d_ * len(items_) / (n + 9))
    | for k_ in range({trips}): items_.append(np.sin(d_ * k_))
    | if d_[0] > {constant}: items_.append(-d_)
    ? ...
    items_.append(d_)
    ? items_[-1][{j}] += 0.5
    | if d_[0] > {constant}: break
items_.append(state_ * 0.5)
| items_ = items_ + [np.sin(state_)]
| items_.extend([np.sin(state_ * q) for q in range(k + 1)])
total_: scalar = digest(np.stack(items_))
| total_: scalar = digest(np.array(items_)[::-1]) + digest(items_[-1])
| total_: scalar = digest(sum(items_)) / len(items_)
| total_: scalar = digest(np.concatenate(items_))
| total_: scalar = digest(np.array([np.sin(item[0] * item[-1]) for item in items_]))
| total_: scalar = sum([digest(p * q) for p, q in zip(items_, items_[1:])], s) / len(items_)
"""
TABLE = """
q_: nm = {nm}
table_ = [[np.sin(q_[p, q] * s) for q in range(m)] for p in range(n)]
| table_ = [[0.419] * m for p in range(n)]
| table_ = [[np.cos(s)] * m] * n
| table_ = [np.sin(q_[p]) for p in range(n)]
| table_ = [q_[p] for p in range(n)]
| table_ = [[np.sin(v) for v in p] for p in q_]
for row_ in {rows}:
    r_: scalar = np.sin(table_[#][row_ % m] + table_[-1][0] * {scalar})
    | r_: scalar = np.sin(sum(table_[#]) / len(table_[row_]))
    ? table_[row_][{j}] = r_
    | table_[#][-1] += r_ / 4
    | first_ = table_[0]; first_[row_ % m] = r_ * table_[#][0]
    q_[#, {j}] += r_ / n
    ? ...
total_: scalar = digest(np.array(table_)) + digest(q_)
| total_: scalar = table_[-1][0] * table_[n // 2][-1] + digest(q_)
"""
REBUILT = """
items_ = [np.sin(v) for v in {n}]
| items_ = [np.sin(v) for v in {nm}[:, 0]]
| items_ = [np.sin(v) for v in {n}] if {condition} else [v * s for v in {n}]
| items_ = [np.sin(v) for v in {n}] if {condition} else [v * s for v in {m}]
old_ = [np.cos(v) for v in {n}]
| old_ = items_
all_ = [old_]
for t_ in {steps}:
    ? old_ = items_
    | old_, items_ = items_, old_
    items_ = [np.sin(v * s + t_) for v in items_]
    | items_ = [np.sin(items_[q] - items_[q - 1] * old_[0]) for q in range(len(items_))]
    | items_ = [np.sin(p + q) for p, q in zip(items_, old_)]
    | items_ = [np.sin(all_[-1][0] * q) for q in range(t_ + 1)]
    | if {condition}: items_ = [np.tanh(v + all_[t_ % len(all_)][-1]) for v in items_]
    ? all_.append(items_)
    | all_.append([np.sin(s * q) for q in range(t_ + 1)])
    | items_.append(np.sin(items_[0]))
    ? ...
total_: scalar = digest(np.array(items_)) + sum(old_) / len(old_) + all_[-1][0] * all_[0][-1]
| total_: scalar = digest(np.array(items_)) * old_[-1]
"""
SUM_OVER_PAIRS = """
p_: n = {n}
total_: scalar = 0.0
for row_ in {rows}:
    inner_: scalar = 0.0
    for other_ in {partners}:
        r_: scalar = p_[#] - {@n}[other_ % n]
        | r_: scalar = np.sum(({@nm}[#] - {@nm}[other_ % n]) ** 2) / m
        | r_: scalar = np.sin(p_[#]) ** other_ * {@m}[other_ % m]
        | r_: scalar = {@nm}[#, other_ % m] * {@m}[other_ % m]
        inner_ += 1 / (1.5 + r_ * r_)
        | inner_ = inner_ * np.sin(p_[row_]) + r_
        | total_ += np.cos(r_) / (n + m)
        | if r_ < {constant}: total_ -= r_ * r_ / (n + m)
        ? {@n}[other_ % n] += np.sin(r_) / (n + m)
    total_ += inner_ / (n + m)
    | total_ += np.sin(inner_ - {@n}[#]) ** 2 / n
    ? {@n}[#] = np.sin(inner_)
"""
SUM_OVER_NEIGHBOURS = """
p_: n = {n}
| p_: n = {@n}
w_: m = {m}
last_: scalar = {scalar}
total_: scalar = 0.0
for row_ in range(1, n - 1):
| for row_ in range(1, min(n - 1, k)):
| for row_ in range(n - 2, 0, -1):
    r_: scalar = p_[row_ + 1] - p_[row_] ** 2
    | r_: scalar = np.sin(p_[row_ - 1] * w_[0] + p_[row_ + 1] * w_[-1]) - p_[#]
    | r_: scalar = {@nm}[row_ + 1, {j}] * {@nm}[row_ - 1, 0] - p_[row_]
    | r_: scalar = np.sin(p_[row_]) * last_ + w_[k % m]
    | r_: scalar = {$mn}[{j}, row_ + 1] * {$mn}[0, row_ - 1]
    total_ += r_ * r_ / n
    | total_ += np.cos(r_ - p_[row_ - 1]) * w_[{j}] / n
    | if r_ > {constant}: total_ += np.sin(r_) / n
    ? last_ = r_
    | last_ = p_[row_]
    ? {@n}[row_ - 1] += r_ / 4
    ? {@n}[row_ + 1] -= r_ / 4
    ? {@m}[{j}] += r_ / n
"""
INDEPENDENT_ROWS = """
w_: m = {m}
out_: nm = np.zeros((n, m), {dtype})
| out_: nm = {@nm}
for row_ in {rows}:
    d_: m = np.tanh({@nm}[#] * w_)
    | d_: m = np.zeros(m, {dtype})
    | d_: m = np.sort({@nm}[#] + w_)
    for k_ in range({trips}):
        d_[k_ % m] += np.sin(d_[k_ % m - 1] + {@n}[#])
        | d_ = np.sin(d_[::-1] + w_)
        | d_ = d_ - d_.mean() * {@n}[#]
    out_[row_] = d_ / np.sqrt(1 + d_ @ d_)
    | out_[#] += d_ * d_.mean()
    | out_[row_, {j}] = d_.max()
    ? ...
"""
LINE_STENCIL = """
u_: n = {n}
| u_: n = {@n}.copy()
| u_: n = {@n}
v_: n = np.sin({n})
rate_: scalar = 0.2 * np.cos({scalar})
for t_ in {steps}:
    u_[1:-1] += rate_ * (u_[2:] - 2 * u_[1:-1] + u_[:-2])
    | u_ = u_ + rate_ * (np.roll(u_, 1) - 2 * u_ + np.roll(u_, -1))
    | u_ = u_ - rate_ * np.sin(u_) * (np.roll(u_, {int}) - v_)
    | u_ = u_ + rate_ * np.diff(np.pad(u_, 1, {mode}), 2)
    | u_ = 0.5 * (np.pad(u_, (2, 0), {mode})[:-2] + np.pad(v_, (0, 1))[1:])
    | u_ = np.concatenate([u_[:1], u_[1:] - rate_ * np.diff(np.sin(u_))])
    | u_ = np.convolve(np.pad(u_, 1, {mode}), np.array([rate_, 0.5, -rate_]), "valid")
    | v_[1:-1] = u_[1:-1] + rate_ * np.tanh(u_[2:] - u_[:-2])
    | u_[1:-1] += rate_ * np.sin(u_[2:] * u_[:-2] - u_[1:-1] ** 2)
    | u_[1:] = np.sin(u_[1:] * u_[:-1]); u_[:-1] += rate_ * np.cos(u_[1:] * u_[:-1])
    | d_ = u_[1:] * u_[:-1]; {@n}[{i}] *= 0.5; v_[1:] = np.sin(d_ + u_[1:] * u_[:-1]); u_ *= 0.9
    | for row_ in range(1, n - 1): u_[row_] += rate_ * np.sin(u_[row_ - 1] - u_[row_ + 1])
    | for row_ in range(1, n - 1): v_[row_] = u_[row_] + rate_ * (u_[row_ - 1] - u_[row_ + 1])
    ? u_[0], u_[-1] = u_[-1] * rate_, {scalar}
    ? v_ = v_ + rate_ * (np.roll(u_, -1) - u_)
    ? u_, v_ = v_, u_
    ? u_, v_ = np.tanh(2 * u_ - v_), u_
    ? ...
"""
GRID_STENCIL = """
u_: nm = {nm}
| u_: nm = {@nm}.copy()
| u_: nm = {@nm}
v_: nm = np.sin({nm})
rate_: scalar = 0.2 * np.cos({scalar})
for t_ in {steps}:
    p_ = np.pad(u_, 1, {mode})
    | p_ = np.pad(np.sin(u_), ((1, 1), (1, 1)), constant_values=0.419)
    | p_ = np.pad(v_, ((2, 0), (0, 2)), {mode})
    u_ = u_ + rate_ * (p_[2:, 1:-1] + p_[:-2, 1:-1] + p_[1:-1, 2:] + p_[1:-1, :-2] - 4 * u_)
    | u_[...] = np.tanh(p_[2:, 2:] - p_[:-2, :-2] * v_)
    | u_ = u_ + rate_ * (np.roll(u_, 1, 0) + np.roll(u_, -1, axis=1) - 2 * u_ * np.cos(v_))
    | u_ = np.sin(np.roll(u_, ({int}, 1), (0, 1)) + np.roll(v_, {int}))
    | u_[1:-1, 1:-1] = (u_[2:, 1:-1] + u_[:-2, 1:-1] + u_[1:-1, 2:] + u_[1:-1, :-2]) / 4
    | v_[1:-1, 1:-1] = u_[1:-1, 1:-1] + rate_ * (u_[2:, 1:-1] - u_[1:-1, :-2] ** 2)
    | u_[1:, 1:] = np.sin(u_[1:, :-1] * u_[:-1, 1:] + rate_ * u_[1:, 1:] ** 2)
    | u_[1:] = np.sin(u_[1:] * u_[:-1]); u_[:-1] += rate_ * np.cos(u_[1:] * u_[:-1])
    | u_[1:, {j}] = np.sin(u_[1:, 0] * u_[:-1, 0] + u_[1:, -1] * u_[:-1, -1])
    | u_ = np.concatenate([u_[:, :1], u_[:, 1:] - rate_ * np.diff(np.sin(u_))], axis=1)
    | u_ = np.sin(np.stack([u_, v_, p_[2:, :-2]], axis=-1)).mean(axis=-1)
    ? u_[0], u_[:, -1] = u_[-1], {scalar}
    ? v_ = v_ + rate_ * (np.roll(u_, 1, 1) - u_)
    ? u_, v_ = v_, u_
    ? ...
"""
STATE_VECTOR = """
q_ = np.array([{scalar}, {scalar}, 0.419])
| q_ = np.stack([{m}, {@m}, np.cos({@m})])
for t_ in {steps}:
    rate_ = np.stack([q_[1], -np.sin(q_[0]) * {$scalar}, np.cos(q_[2] * q_[0])])
    | rate_ = np.concatenate([np.sin(q_[1:]), -q_[:1] * {$scalar}])
    | rate_ = np.array([q_[2], np.tanh(q_[0] - q_[1]), q_[1]])
    q_ = q_ + 0.3 * rate_
    | q_ += 0.3 * rate_
    | q_[::-1] = np.sin(rate_)
    ? ...
end_: scalar = digest(q_)
"""
FILTER = """
p_: mm = definite({mm})
f_: mm = np.sin({mm}) / m
mean_: m = {m}
total_: scalar = 0.0
for t_ in {steps}:
    spread_ = f_ @ p_ @ f_.T + np.eye(m)
    | spread_ = definite(p_ * t_)
    gap_: m = {@nm}[t_ % n] - f_ @ mean_
    total_ += np.linalg.slogdet(spread_)[1] / m + gap_ @ np.linalg.solve(spread_, gap_) / m
    | total_ += np.mean(np.log(np.diag(np.linalg.cholesky(spread_))))
    | total_ += np.mean(np.linalg.solve(np.linalg.cholesky(spread_), gap_) ** 2)
    | total_ -= np.mean(solve_triangular(np.linalg.cholesky(spread_), gap_, lower=True))
    ? mean_ = mean_ + np.linalg.solve(spread_, f_).T @ np.sin(gap_)
    ? p_ = np.linalg.inv(spread_)
    ? ...
"""
ENSEMBLE = """
w_: mm = np.sin({mm}) / m
b_: m = {m}
q_: nm = {nm}
| q_: nm = {@nm}
rates_: n = np.cos({n})
out_: nm = np.zeros((n, m), {dtype})
| out_: nm = {@nm}
total_: scalar = 0.0
for row_ in {rows}:
    y_ = q_[row_]
    | y_ = np.sin(q_[row_] * b_ + row_)
    | y_ = b_ * 0.5
    | y_ = q_[#] + q_[0]
    z_ = rates_[row_]
    | z_ = np.cos(b_[0])
    own_ = np.zeros(m, {dtype})
    for t_ in range({trips}):
        y_ = np.tanh(w_ @ y_ + b_ * z_)
        | y_ = y_ + 0.3 * np.sin(y_ @ w_) * rates_[row_]
        | y_ = np.sin(np.outer(y_, own_ + b_) @ y_ / m + z_)
        | y_ = np.concatenate([y_[1:], y_[:1] * z_]) - y_.mean()
        | y_ = np.tanh(np.stack([y_, b_]) @ w_).max(axis=0)
        | y_ = np.sin((w_ * y_).T @ w_)[t_ % m] + (1.5 + np.cos(y_)) ** (b_ * z_ / 9)
        z_ = np.sin(z_ + y_[0])
        | z_ = z_ * 0.5 if y_[-1] > {constant} else np.cos(z_ * y_[0])
        | z_ = np.sin(y_ @ b_ / m) if t_ % 2 else z_
        own_[t_ % m] += z_
        | own_[...] = np.sin(own_ + y_)
        | if z_ > {constant}: own_[t_ % m] = np.sin(y_[0] * z_)
        | if y_[0] < {constant}: y_ = np.cos(y_ * y_[::-1] + own_); own_ += y_ / 4
        ? if z_ > {constant}: total_ += np.sin(z_ * y_[0]) / n
        ? total_ += np.sin(y_ @ b_) / n
        ? if y_[0] > 0.419: break
        ? out_[row_, t_ % m] += z_
        | out_[0, t_ % m] += z_ / n
        | out_[row_ - 1, 0] = z_
    out_[row_] = y_ + own_
    | total_ += np.sin(z_ + y_ @ own_ / m) / n
    | total_ += np.mean(y_ * own_) / n
    | out_[row_, {j}] = z_ + y_[0]
"""
OBSERVATIONS = """
u_ = np.sin({n})
q_ = np.cos({nm})
b_ = np.sin({m})
out_: n = np.zeros(n)
total_: scalar = 0.0
for row_ in {rows}:
    z_ = u_[index[row_]]
    | z_ = q_[index[row_], {j}] * u_[#]
    | z_ = q_[index[row_]] @ b_ / m
    | z_ = q_[row_, index[row_] % m] + u_[index[index[row_]]]
    | z_ = u_[row_ + k - 4] + u_[index[row_] + k // 5]
    p_ = np.exp(z_ - u_[row_])
    | p_ = math.sqrt(z_ + 0.95) + math.log(u_[row_] + 0.97)
    | p_ = np.cos(z_) if z_ > {constant} else np.sin(z_ * u_[index[row_] - 1])
    | p_ = np.cos(z_) + (math.log(z_) if z_ > 0.05 else 0.5)
    for t_ in range({trips}):
        p_ += np.sin(b_[t_ % m] * z_)
        | z_ = np.sin(z_ + q_[index[row_], t_ % m])
        | p_ = max(p_, np.cos(z_ * b_[(index[row_] + t_) % m]))
        | if p_ > 0.419: z_ = np.cos(z_) * u_[index[row_ - t_]]
        ? assert z_ < 0.98, "too large"
    total_ += np.sin(p_ * z_) / n
    | out_[index[row_]] += np.sin(p_ * z_)
    | out_[row_] = p_ * z_
    | if p_ > {constant}: out_[index[row_]] -= z_ * p_
"""
MASKED_UPDATES = """
v_: n = np.sin({n})
q_: nm = np.cos({nm})
for t_ in range({trips}):
    chosen_ = v_ > {constant}
    v_[chosen_] += np.sin(q_[chosen_, {j}])
    | q_[chosen_] -= np.cos(q_[chosen_] * v_[chosen_, None])
    | q_[chosen_] = q_[chosen_] + np.sin(q_[0])
    | v_[index] += np.sin(v_)
    | kept_ = v_[chosen_]; v_[::2] *= 0.5; v_[chosen_] = kept_ + 0.25
    | kept_ = v_[chosen_]; kept_ += 0.5; v_[chosen_] = kept_; q_[chosen_, 0] = kept_
"""
IN_PLACE_NEST = """
p_ = np.sin({mm})
v_ = np.cos({m})
for i_ in range(m):
| for i_ in range(m - 1, -1, -1):
    ? p_[i_] = np.sin(p_[i_] * p_[i_, i_])
    | v_[i_] = np.sin(v_[:i_] @ p_[i_, :i_] + v_[i_ + 1 :] @ p_[i_ + 1 :, i_])
    for k_ in range(i_ + 1):
    | for k_ in range(i_):
    | for k_ in range(i_ + 1, m):
    | for k_ in range(m - 1, i_ - 1, -1):
    | for k_ in range(m):
        p_[i_, k_] = np.sin(p_[i_, k_] - p_[i_, :k_] @ p_[k_, :k_] * p_[k_, k_])
        | p_[i_, k_] = np.sin(p_[i_, : k_ + 1] @ p_[k_, : k_ + 1])
        | p_[k_] = np.sin(p_[k_] - p_[k_, i_] * p_[i_])
        | if k_ != i_: p_[k_] = np.sin(p_[k_] - p_[k_, i_] * p_[i_])
        | if k_ != i_ + 1: p_[k_] = np.sin(p_[k_] * p_[i_])
        | p_[k_, i_:] = np.sin(p_[k_, i_:] * p_[i_, i_:])
        | p_[i_, k_] = np.sin(p_[i_ - 1, k_] * p_[i_, k_ - 1] + p_[i_ - 1, k_ - 1])
        | p_[i_, k_] = np.sin(p_[k_, i_] * p_[i_, k_])
        | p_.T[i_, k_] = np.sin(p_[i_, k_] * v_[k_])
        | v_[i_] = np.sin(v_[i_] + p_[i_, k_] * v_[k_])
        | v_[k_] = np.sin(v_[k_] * v_[i_] + v_[::-1][k_])
        ? v_[k_] = np.cos(p_[i_, k_] * v_[i_])
    ? v_[i_] = np.sin(v_[i_] * p_[i_, i_])
    ? p_ = p_.T
end_: scalar = digest(p_) + digest(v_)
"""
PASSED_ON = """
u_ = np.sin({n})
v_ = np.cos({n})
total_: scalar = 0.0
for row_ in {rows}:
    total_ += np.sin(u_[row_] * v_[#]) / n
    | total_ += np.sin(u_[: row_ + 1].sum() * v_[row_]) / n
    u_, v_ = v_, u_
    | if total_ > {constant}: u_ = np.sin(u_ * v_[row_])
    | if u_[row_] > {constant}: u_, v_ = v_, u_
    | if v_[row_] > {constant}: u_ = v_
    | u_ = u_ if row_ % 2 else np.cos(u_ + v_)
    | old_ = u_; u_ = np.sin(u_) if row_ % 2 else u_; total_ += old_[row_] * u_[0] / n
    ? total_ += u_[row_] * v_[0] / n
    ? u_, v_ = v_, u_
end_: scalar = digest(u_) + digest(v_)
| end_: scalar = total_
"""
QUEUE = """
items_ = [np.sin(each_) for each_ in {n}]
others_ = [{scalar} * np.float64(0.5)]
total_: scalar = 0.0
for row_ in {rows}:
    items_.append(np.sin(items_[-1] * others_[0]))
    | items_ = items_ + others_[:1]
    | others_.append(np.cos(items_[0] * row_)); items_.append(others_[-1])
    total_ = 0.5 * total_ + items_.pop(0)
    | total_ += items_[0] / n; del items_[-3:-2]
    | if items_[0] > {constant}: total_ += np.sin(items_.pop(0)) / n
    | total_ += items_[0] * others_[-1] / n
    ? items_, others_ = others_, items_
end_: scalar = np.sin(sum(items_) + sum(others_))
"""
PATTERNS = [
    *map(Pattern, [ENSEMBLE, ENSEMBLE, OBSERVATIONS, OBSERVATIONS, MASKED_UPDATES]),
    Pattern(PASSED_ON, is_wide=True),
    *map(Pattern, [IN_PLACE_NEST, IN_PLACE_NEST, QUEUE]),
    Pattern(RECURRENCE, is_wide=True),
    Pattern(RECURRENCE, is_wide=True),
    Pattern(GATED_RECURRENCE, is_wide=True),
    Pattern(SUM_OVER_ROWS, is_wide=True),
    Pattern(SUM_OVER_ROWS, is_wide=True),
    Pattern(LAYERS, is_wide=True),
    Pattern(LAYERS),
    Pattern(COLLECTED, is_wide=True),
    Pattern(COLLECTED),
    Pattern(TABLE),
    Pattern(REBUILT),
    Pattern(INDEPENDENT_ROWS, is_wide=True),
    *map(Pattern, [SUM_OVER_PAIRS, SUM_OVER_NEIGHBOURS, SUM_OVER_NEIGHBOURS, LINE_STENCIL]),
    *map(Pattern, [LINE_STENCIL, GRID_STENCIL, GRID_STENCIL, STATE_VECTOR, FILTER]),
]
