select product, sum(sold) as sold, sum(wasted) as wasted
from 'sales.csv'
where shop = '{{ shop }}'
group by product
order by wasted desc
