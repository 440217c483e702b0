// Each episode's charts share one time axis: drag to zoom, and double-click to see all again.

const NEAR_S = 1;

JSON.parse(document.getElementById("plots").textContent).forEach((plot, episode) => {
  const view = { span: plot.span, seams: plot.seams, faults: plot.faults };
  const charts = ["timing", "joints"].flatMap((group) =>
    plot[group].map((chart) => [chart, new ChartView(document.getElementById(group + episode))]),
  );
  const inSight = new Set();
  const draw = () => charts.forEach(([chart, drawn]) => inSight.has(drawn) && drawn.draw(chart, view));
  let due = 0;
  const change = (changes) => {
    Object.assign(view, changes);
    cancelAnimationFrame(due);
    due = requestAnimationFrame(draw);
  };

  for (const [chart, drawn] of charts) {
    drawn.draw(chart, view);
    new IntersectionObserver((entries) => {
      inSight[entries.at(-1).isIntersecting ? "add" : "delete"](drawn);
      change({});
    }).observe(drawn.root);
    const { canvas } = drawn;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      change({ selection: [drawn.timeAt(event), drawn.timeAt(event)] });
    };
    canvas.onpointermove = (event) => {
      const cursor = drawn.timeAt(event);
      change({ cursor, selection: view.selection && [view.selection[0], cursor] });
    };
    canvas.onpointerup = () => {
      const [from, to] = (view.selection ?? [0, 0]).toSorted((a, b) => a - b);
      const dragged = to - from > Math.max((view.span[1] - view.span[0]) / 100, 0.02);
      change({ selection: null, span: dragged ? [from, to] : view.span });
    };
    canvas.onpointerleave = () => change({ cursor: null });
    canvas.ondblclick = () => change({ span: [0, plot.seconds] });
  }
  for (const link of document.querySelectorAll(`a[data-episode="${episode}"]`)) {
    const time = +link.dataset.time;
    link.onclick = () => change({ span: [time - NEAR_S, time + NEAR_S], cursor: time });
  }
  addEventListener("resize", () => change({}));
});
