// A Chart.js plugin that writes each line's name beside its first point, where it hides no point and no other name.

const kLabelHeight = 12;

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

// The nearest first. A box's anchor is its point that is next to the named one.
function placesAround(point, width) {
  const sides = (dy) => [1, -1].map((side) => ({dx: side * (dy === 0 ? 7 : 12), dy}));
  return [0, 1, -1, 2, -2, 3, -3, 4, -4, 5]
    .flatMap((row) => sides(row * (kLabelHeight + 2)))
    .map(({dx, dy}) => {
      const anchor = {x: point.x + dx, y: point.y + dy};
      return {anchor, x: anchor.x - (dx < 0 ? width : 0), y: anchor.y - kLabelHeight / 2, width, height: kLabelHeight};
    });
}

function placeLabels(drawn) {
  const {left, right, bottom} = drawn.chartArea;
  const lines = drawn.getSortedVisibleDatasetMetas().filter(({label}) => label);
  const taken = lines.flatMap(({data}) => data.map(({x, y}) => ({x: x - 4, y: y - 4, width: 8, height: 8})));
  const isInside = (box) => box.x > left && box.x + box.width < right && box.y > 0 && box.y + box.height < bottom;
  const isFree = (box) => isInside(box) && !taken.some((other) => overlap(box, other));
  return lines.flatMap(({label, index, data: [point]}) => {
    const box = placesAround(point, drawn.ctx.measureText(label).width + 4).find(isFree);
    if (box) taken.push(box);
    return box ? [{label, point, box, paint: drawn.data.datasets[index].borderColor}] : [];
  });
}

const pointLabels = {
  id: "pointLabels",
  afterDatasetsDraw(drawn) {
    const {ctx} = drawn;
    ctx.save();
    Object.assign(ctx, {font: `11px ${Chart.defaults.font.family}`, textBaseline: "middle", lineJoin: "round"});
    const labels = placeLabels(drawn);
    for (const {point, box, paint} of labels) {
      Object.assign(ctx, {strokeStyle: paint, lineWidth: 0.6});
      ctx.stroke(new Path2D(`M${point.x} ${point.y}L${box.anchor.x} ${box.anchor.y}`));
    }
    // A halo keeps a name readable where a line crosses it.
    Object.assign(ctx, {strokeStyle: colour("card"), lineWidth: 3});
    for (const {label, box, paint} of labels) {
      ctx.fillStyle = paint;
      ctx.strokeText(label, box.x + 2, box.anchor.y);
      ctx.fillText(label, box.x + 2, box.anchor.y);
    }
    ctx.restore();
  },
};
