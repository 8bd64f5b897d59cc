"""The page's styles. Every rule is under one class, so none reaches the notebook around it.

Text takes its colour from its surroundings, and the rest is translucent or of middle lightness,
so one sheet serves light and dark. What is `!important` overrides Jupyter's own rules for output.
"""

from __future__ import annotations

ROOT = "hcl-report"

_BLUE, _TEAL, _VIOLET, _PINK = "#3d85e0", "#17a589", "#9b6fe0", "#d0669f"
_AMBER, _RED, _GREY = "#e39b1b", "#e5534b", "#8b949e"
_COLOURS = {
    _BLUE: "fpga stage read cpu first",
    _TEAL: "vector fifo write good second",
    _VIOLET: "array",
    _AMBER: "host stalled",
    _RED: "scalar bad",
    _PINK: "dma dram",
    _GREY: "input output wire",
}
_LINE, _TINT = "#8b949e55", "#8b949e1a"
_MONO = "12px/1.45 ui-monospace,SFMono-Regular,Menlo,Consolas,monospace"
_RULES = {
    **{
        f".is-{name}": f"--c:{colour};fill:var(--c)"
        for colour, names in _COLOURS.items()
        for name in names.split()
    },
    "": "font:14px/1.45 system-ui,sans-serif;max-width:1120px;width:100%;"
    f"font-variant-numeric:tabular-nums;--c:{_GREY}",
    "h2": "font-size:20px;font-weight:600;margin:0 0 12px",
    "h3": f"font-size:15px;font-weight:600;margin:28px 0 2px;padding-top:12px;"
    f"border-top:1px solid {_LINE}",
    "h4": "font-size:13px;font-weight:600;margin:4px 0;color:var(--c)",
    "p": "margin:4px 0 8px;text-align:left",
    "small": "font-size:12px;opacity:.72",
    ".purpose": "font-size:12px;opacity:.72;margin-bottom:8px",
    "code": f"font:{_MONO};background:none!important;color:inherit!important;padding:0!important;"
    "white-space:pre-wrap;"
    "overflow-wrap:anywhere",
    "a": f"color:{_BLUE}",
    ".tiles": "display:flex;flex-wrap:wrap;gap:8px;margin-bottom:12px",
    ".tile": f"background:{_TINT};border-radius:8px;padding:8px 14px;min-width:84px",
    ".tile b": "display:block;font-size:20px;font-weight:600",
    ".callout": f"border-left:3px solid var(--c);background:{_TINT};padding:6px 12px;margin:6px 0",
    ".callout code": "display:block",
    ".sides": "display:grid;grid-template-columns:repeat(auto-fit,minmax(400px,1fr));gap:0 28px",
    ".sides>div": "min-width:0",
    ".scroll": "overflow:auto;max-height:620px",
    ".scroll.short": "max-height:280px",
    "div table": "border-collapse:collapse;border:0;margin:4px 0;font-size:13px;color:inherit;"
    "table-layout:auto",
    "div table tbody tr": "background:none!important",
    "div table tr>*": f"padding:3px 14px 3px 0;text-align:left!important;vertical-align:top;"
    "border:0;"
    f"border-bottom:1px solid {_TINT};white-space:nowrap;max-width:none",
    "div table tr>th": f"font-weight:500;opacity:.72;border-bottom-color:{_LINE}",
    "div table tr>.number": "text-align:right!important",
    "div table tr>.words": "white-space:normal;min-width:150px",
    ".badge": "border-radius:9px;padding:0 8px;font-weight:600;color:#fff;background:var(--c)",
    ".bars": "display:inline-flex;width:160px;height:10px;vertical-align:middle",
    ".sides .bars": "width:70px",
    ".bars.short": "width:90px",
    ".pale": "opacity:.45",
    ".meter": f"background:{_TINT};outline:1px solid {_LINE}",
    ".bars i": "background:var(--c)",
    ".legend": "font-size:12px;display:flex;flex-wrap:wrap;gap:0 14px",
    ".legend i": "display:inline-block;width:10px;height:10px;border-radius:2px;"
    "margin-right:5px;background:var(--c)",
    "svg": "display:block;max-width:100%;font:12px system-ui,sans-serif;fill:var(--c)",
    "svg text": "fill:currentColor",
    "svg .faint": "opacity:.66;font-size:11px",
    ".edge": "fill:none;stroke:var(--c);stroke-width:1.5",
    ".rule": f"fill:none;stroke:{_LINE}",
    ".lanes": "display:grid;grid-template-columns:max-content 1fr;gap:2px 10px;font-size:12px;"
    "line-height:16px;white-space:pre",
    ".sides .lanes": "grid-template-columns:124px 1fr",
    ".lanes>span": "overflow:hidden;text-overflow:ellipsis",
    ".lanes svg": f"width:100%;height:16px;background:{_TINT}",
    ".ticks": "position:relative;height:18px;opacity:.72",
    ".ticks span": f"position:absolute;padding-left:3px;border-left:1px solid {_GREY}",
    ".maps": "display:flex;flex-wrap:wrap;gap:12px 32px;align-items:flex-end",
}
STYLE = "".join(f".{ROOT} {selector}{{{rule}}}" for selector, rule in _RULES.items())
# For a page of its own.
PAGE_STYLE = (
    f":root{{color-scheme:light dark}}body{{margin:28px 24px;color:#1f2328;background:#fff}}"
    f".{ROOT}{{margin:auto}}"
    "@media(prefers-color-scheme:dark){body{color:#e6edf3;background:#0f1319}}"
)
