// Lists what makes a page hard to read at the window's width.
(() => {
  const faults = [], width = document.documentElement.clientWidth;
  const fault = (e, what) => faults.push(`<${e.localName}> "${e.textContent.trim().slice(0, 40)}" ${what}`);
  if (document.documentElement.scrollWidth > width) faults.push('the page scrolls sideways');
  for (const e of document.querySelectorAll('.card, nav, pre')) {
    if (e.scrollWidth > e.clientWidth + 1) fault(e, 'hides something to its side');
  }
  for (const e of document.querySelectorAll('td, tbody th')) {
    if (!e.checkVisibility() || !e.innerText.trim()) continue;
    const range = document.createRange();
    range.selectNodeContents(e);
    const box = range.getBoundingClientRect();
    if (box.width < 60 && box.height > 70) fault(e, 'wraps after a few letters');
    if (e.localName === 'td' && e.closest('table').tHead?.checkVisibility() === false && !e.dataset.label && !e.querySelector('.button, button')) {
      fault(e, 'has no data-label');
    }
  }
  return faults.join('\n');
})()
